"""Decide whether a table or the folders label a source's images, and read those labels."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress

from stagework.config.data import ImageLabelSettings
from stagework.core.errors import StageworkError, UnknownLayout
from stagework.core.hashing import files_hash
from stagework.inputs.image.files import has_few_colours
from stagework.sources.files import Source, SourceFile
from stagework.sources.label_tables import LabelTables, rival_to_folders
from stagework.sources.labelled import Labelled
from stagework.sources.labels.column import LabelCells, LabelColumn, NoLabels
from stagework.sources.labels.folders import are_occasions, folder_labels, settled_classes
from stagework.sources.matching import FileFinder
from stagework.sources.skips import Skips
from stagework.sources.split_names import split_word
from stagework.store.labels import joined_labels

_WORD = (
    r"(?i)(?<![a-z])(masks?|labels?|annotations?|segs?|segmentation\w*|gt)(?![a-z])|ground.?truth"
)
_BESIDE_MASKS = re.compile(r"(?i)(train|test|val)?[a-z]*[\W_]*(images?|imgs?|inputs?)")
_SUFFIX = re.compile(r"(?i)[-_ .](mask|seg|segmentation|gt)([-_]\d+)?$")
_NO_LABEL = re.compile(r"(?i)no[\W_]?(label|tag)s?|none|untagged")  # a folder's name
_SAMPLED = 3
_LABELS_IN_ANOTHER_FORMAT = re.compile(r"(?i)(label|annot|truth)[^/]*\.(json|txt|xml|xls|mat)$")
_FOLDERS_INSTEAD = (
    "If the folders are the classes instead, set tasks.images.ingest.label_folder to 1."
)
_SAMPLED_NAMES, _SAMPLED_BYTES = 200, 1 << 26


def mask_files(files: Mapping[str, SourceFile]) -> set[str]:
    """Find masks, such as `a_mask.png` beside `a.png`, or `masks/` beside the images."""
    stems = {name: posixpath.splitext(name)[0] for name in files}
    whole = set(stems.values())
    masks = {name for name, stem in stems.items() if whole & ({_SUFFIX.sub("", stem)} - {stem})}
    within: defaultdict[str, list[str]] = defaultdict(list)  # by every folder on the path
    for name in files:
        for end in re.finditer("/", name):
            within[name[: end.start()]].append(name)
    for folder in (path for path in within if re.search(_WORD, posixpath.basename(path))):
        parent = posixpath.dirname(folder)
        siblings = [path for path in within if posixpath.dirname(path) == parent and path != folder]
        keys = set(map(_key, within[folder]))
        partners = [
            path for path in siblings if 2 * len(keys & set(map(_key, within[path]))) > len(keys)
        ]
        # Classes such as `mask` and `no_mask` may number their photos alike.
        is_plain = any(_BESIDE_MASKS.fullmatch(posixpath.basename(path)) for path in partners)
        sample = (files[name].path for name in within[folder][:_SAMPLED])
        if partners and (is_plain or all(map(has_few_colours, sample))):
            masks.update(within[folder])
    return masks


def _key(name: str) -> str:
    """Reduce a name to what an image and its mask have in common."""
    stem = _SUFFIX.sub("", posixpath.splitext(posixpath.basename(name))[0])
    return " ".join(re.findall(r"\d+", stem)) or stem


class ImageLabels:
    def __init__(
        self,
        source: Source,
        files: Mapping[str, SourceFile],
        settings: ImageLabelSettings,
        labels: LabelColumn,
    ) -> None:
        """`files` are the source's images."""
        self._settings = settings
        self._labels = labels
        self._masks = mask_files(files)
        self._files, self._all = files, list(files)
        self._names = [name for name in files if name not in self._masks]
        self._others = [file for file in source.files if file.name not in files]
        self._classes: dict[str, str] = {}
        with suppress(StageworkError):  # it is raised again if the folders do decide
            self._classes = self._by_folders(Skips())
        self._has_classes = len(set(self._classes.values())) > 1
        self._are_sure = self._has_classes and not are_occasions({*self._classes.values()})
        finder = FileFinder(self._names)
        self._tables = LabelTables(source, settings, labels, self._are_sure, finder)
        self.meta = self._tables.meta

    def cells(self) -> Iterator[LabelCells]:
        """Yield the labels as they are saved, unless folders give them."""
        return self._tables.cells() if self._is_by_table() else iter(())

    def read(self, skips: Skips) -> list[Labelled]:
        if self._tables.masks and not self._has_classes:
            raise StageworkError(
                f"{self._tables.files[0].name}: its labels are files. Segmenting 2-D images is not "
                "supported: only scans can have masks (task: volumes)."
            )
        if self._is_by_table():
            return self._tables.read(self._all, skips, optional=self._masks)
        if self._masks and not self._has_classes:
            raise StageworkError(
                f"data: {min(self._masks)} looks like the mask of another image. Segmenting 2-D "
                "images is not supported: only scans can have masks (task: volumes)."
            )
        if not (self._labels.kind.may_be_empty and self._has_classes):
            self._labels.check_needs_no_table("images")
        for name in sorted(self._masks):
            skips.left_out(name, "it is taken for the mask of another image")
            skips.notes.warn("left out, as the mask of another image.", name)
        for file in filter(self._may_hold_labels, self._others):
            raise UnknownLayout(
                f"{file.name} may hold the images' labels, but a label table must be CSV, TSV, "
                f"xlsx, Parquet or JSON records. Save it as one. {_FOLDERS_INSTEAD}"
            )
        classes, meta = settled_classes(self._by_folders(skips), self._labels, skips)
        self.meta |= meta
        if self._labels.kind.may_be_empty:
            classes = self._joined_by_content(classes, skips)
        entries = [Labelled(name, label) for name, label in classes.items()]
        return self._tables.add_groups(entries, skips, "folders give the classes, not this table")

    def _joined_by_content(self, classes: dict[str, str], skips: Skips) -> dict[str, str]:
        """Give an image the labels of all the folders in which it lies, within one split."""
        copies = defaultdict[tuple[object, ...], list[str]](list)
        for name in classes:
            splits = {split_word(part) for part in name.split("/")[:-2]} - {None}
            copies[files_hash(self._files[name].path), *splits].append(name)
        joined = {}
        for first, *others in copies.values():
            folders = {classes[name] for name in (first, *others)}
            joined[first] = joined_labels(name for name in folders if not _NO_LABEL.fullmatch(name))
            for name in others:
                skips.left_out(name, "it is a copy that gives an image a further label")
        return joined

    def _may_hold_labels(self, file: SourceFile) -> bool:
        """Whether the file names the images, which a mere list of classes does not."""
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
        if not self._tables.files or self._tables.masks:
            return False
        if settings.label_folder is None:
            try:
                self._tables.check()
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
            for table in self._tables.group_tables
            if not (self._are_sure and table.is_for_split)
        ]
        if rival_to_folders(tables, self._classes):
            raise NoLabels(f"{error} {_FOLDERS_INSTEAD}", error.header)
