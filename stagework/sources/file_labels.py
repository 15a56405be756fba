"""Decide whether a table or the folders label a source's files, and read those labels."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from stagework.config.data import FileLabelSettings
from stagework.core.errors import StageworkError, UnknownLayout
from stagework.core.hashing import files_hash
from stagework.sources.files import Source, SourceFile
from stagework.sources.label_tables import LabelTables, rival_to_folders
from stagework.sources.labelled import Labelled
from stagework.sources.labels.column import LabelCells, LabelColumn, NoLabels
from stagework.sources.labels.folders import are_occasions, folder_labels, settled_classes
from stagework.sources.matching import FileFinder
from stagework.sources.skips import Skips
from stagework.sources.split_names import split_word
from stagework.store.labels import joined_labels

_NO_LABEL = re.compile(r"(?i)no[\W_]?(label|tag)s?|none|untagged")  # a folder's name
_LABELS_IN_ANOTHER_FORMAT = re.compile(r"(?i)(label|annot|truth)[^/]*\.(json|txt|xml|xls|mat)$")
_MASKS_INSTEAD = "To learn the masks, set tasks.images.ingest.label_kind to mask."
_SAMPLED_NAMES, _SAMPLED_BYTES = 200, 1 << 26


class FileLabels:
    def __init__(
        self,
        source: Source,
        files: Mapping[str, SourceFile],
        settings: FileLabelSettings,
        labels: LabelColumn,
        noun: str,
        masks: Collection[str] = (),
    ) -> None:
        """`files` are the source's images or recordings, and `masks` are no examples among them."""
        self._noun = noun
        self._folders_instead = (
            f"If the folders are the classes instead, set {labels.key}.label_folder to 1."
        )
        self._settings = settings
        self._labels = labels
        self._masks = masks
        self._files, self._all = files, list(files)
        self._names = [name for name in files if name not in self._masks]
        self._others = [file for file in source.files if file.name not in files]
        self.classes: dict[str, str] = {}
        with suppress(StageworkError):  # it is raised again if the folders do decide
            self.classes = self._by_folders(Skips())
        self._has_classes = len(set(self.classes.values())) > 1
        self._are_sure = self._has_classes and not are_occasions({*self.classes.values()})
        finder = FileFinder(self._names)
        self.tables = LabelTables(source, settings, labels, self._are_sure, finder)
        self.meta = self.tables.meta

    def has_label_column(self) -> bool:
        with suppress(NoLabels):
            return self._is_by_table()
        return False

    def cells(self) -> Iterator[LabelCells]:
        """Yield the labels as they are saved, unless folders give them."""
        return self.tables.cells() if self._is_by_table() else iter(())

    def read(self, skips: Skips) -> list[Labelled]:
        if self._is_by_table():
            return self.tables.read(self._all, skips, optional=self._masks)
        if not (self._labels.kind.may_be_empty and self._has_classes):
            self._labels.check_needs_no_table(self._noun)
        for name in sorted(self._masks):
            skips.left_out(name, "it is taken for the mask of another image")
            skips.notes.warn(f"left out, as the mask of another image. {_MASKS_INSTEAD}", name)
        for file in filter(self._may_hold_labels, self._others):
            raise UnknownLayout(
                f"{file.name} may hold the {self._noun}' labels, but a label table must be "
                f"CSV, TSV, xlsx, Parquet or JSON records. Save it as one. {self._folders_instead}"
            )
        classes, meta = settled_classes(self._by_folders(skips), self._labels, skips)
        self.meta |= meta
        if self._labels.kind.may_be_empty:
            classes = self._joined_by_content(classes, skips)
        entries = [Labelled(name, label) for name, label in classes.items()]
        return self.tables.add_groups(entries, skips, "folders give the classes, not this table")

    def _joined_by_content(self, classes: dict[str, str], skips: Skips) -> dict[str, str]:
        """Give a file the labels of all the folders in which it lies, within one split."""
        copies = defaultdict[tuple[object, ...], list[str]](list)
        for name in classes:
            splits = {split_word(part) for part in name.split("/")[:-2]} - {None}
            copies[files_hash(self._files[name].path), *splits].append(name)
        joined = {}
        for first, *others in copies.values():
            folders = {classes[name] for name in (first, *others)}
            joined[first] = joined_labels(name for name in folders if not _NO_LABEL.fullmatch(name))
            for name in others:
                skips.left_out(name, "it is a copy that gives an example a further label")
        return joined

    def _may_hold_labels(self, file: SourceFile) -> bool:
        """Whether the file names the examples, which a mere list of classes does not."""
        if self._settings.label_folder or not _LABELS_IN_ANOTHER_FORMAT.search(file.name):
            return False
        if file.ending in (".xls", ".mat"):
            return True
        with file.path.open("rb") as stream:
            words = set(re.split(rb"[^\w.\x80-\xff-]+", stream.read(_SAMPLED_BYTES)))
        sample = self._names[:: len(self._names) // _SAMPLED_NAMES + 1]
        names = [posixpath.basename(name).split()[-1].encode() for name in sample]
        stems = (name.rpartition(b".")[0] for name in names)
        named = sum(stem in words and not stem.isdigit() for stem in stems)  # or a class's number
        return 10 * (named + sum(name in words for name in names)) > len(names)

    def _by_folders(self, skips: Skips) -> dict[str, str]:
        return folder_labels(self._names, self._settings, self._labels, skips)

    def _is_by_table(self) -> bool:
        settings = self._settings
        if not self.tables.files or self.tables.masks:
            return False
        if settings.label_folder is None:
            try:
                self.tables.check()
                return True
            except NoLabels as error:
                if settings.label or not self._labels.kind.is_one_class:
                    raise
                self._weigh_folders(error)
        return False

    def _weigh_folders(self, error: NoLabels) -> None:
        """Stop if a table could give other labels than the folders. One of patients cannot."""
        if not self._has_classes:
            raise error
        tables = [
            table.file
            for table in self.tables.group_tables
            if not (self._are_sure and table.is_for_split)
        ]
        if rival_to_folders(tables, self.classes):
            raise NoLabels(f"{error} {self._folders_instead}", error.header)
