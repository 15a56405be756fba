"""Labelled texts from tables."""

from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from stagework import task
from stagework.core.errors import StageworkError, Unreadable
from stagework.core.hashing import stable_hash
from stagework.io.labels.column import LabelCells, LabelColumn, NoLabels
from stagework.io.sources.downloads import Download
from stagework.io.sources.files import Source, SourceFile, open_source
from stagework.io.sources.parallel import read_ahead
from stagework.io.sources.skips import Skips
from stagework.io.sources.split_names import named_split
from stagework.io.tables.read import ENDINGS, read_rows
from stagework.io.tables.rows import Choose, NoHeader
from stagework.io.tables.text_columns import choose_columns, explain_columns
from stagework.store.labels import canonical_label
from stagework.tasks.text.data_settings import DataSections
from stagework.tasks.text.toy import write_toy

SNLI = Download(
    "https://nlp.stanford.edu/projects/snli/snli_1.0.zip",
    "sha256:afb3d70a5af5d8de0d9d81e2637e0fb8c22d1235c2749d83125ca43dab0dbd3e",
)
_COLUMNS = ("file", "id", "group", "fingerprint", "stratum", "text", "text_pair", "label")
_BLOCK_ROWS = 2000
_LARGE_BYTES = 1 << 20  # worth a second process


def _snli() -> Source:
    return open_source(SNLI.fetch(), lambda name: name.endswith(".jsonl"))


class Reader(task.Reader[DataSections]):
    named_sets = {"snli": _snli}

    def write_toy(self, folder: Path) -> None:
        write_toy(folder)

    def read(self, source: Source, skips: Skips) -> Iterator[Mapping[str, Any]]:
        labels = LabelColumn(self.settings.ingest, "text", skips)
        labels.survey(self.label_cells(source, labels))
        examples = self._examples(source, labels, skips)
        while block := list(islice(examples, _BLOCK_ROWS)):
            yield dict(zip(_COLUMNS, zip(*block, strict=True), strict=True))
        self.meta |= labels.finish()

    def label_cells(self, source: Source, labels: LabelColumn) -> Iterator[LabelCells]:
        """The labels as they are saved, for a first look at the whole column."""
        for name, _, cells in self._rows(source, labels, Skips()):
            yield name, cells[1 : 1 + labels.width]

    def _rows(
        self, source: Source, labels: LabelColumn, skips: Skips
    ) -> Iterator[tuple[str, int, list[str]]]:
        """Each labelled row's table, line and cells."""
        settings = self.settings.ingest
        unlabelled = set(map(canonical_label, settings.unlabelled))
        if labels.kind == "number" and "unlabelled" not in settings.model_fields_set:
            unlabelled.clear()  # -1 is a number like any other
        if isinstance(settings.label, list):
            unlabelled.discard("-")  # in a 0/1 column it means no
        canonical, end = lru_cache(1024)(canonical_label), 1 + labels.width
        choose = labels.watching(partial(choose_columns, settings=settings))
        for file in _tables(source, skips):
            try:
                for sheet, line, cells, fault in _read(file, choose):
                    name = f"{file.name}/{sheet}" if sheet else file.name
                    if fault:
                        skips.bad(name, fault, line)
                    elif none := unlabelled.intersection(map(canonical, cells[1:end])):
                        reason = f"the label {min(none)} means none (tasks.text.ingest.unlabelled)"
                        skips.left_out(name, reason, line)
                    else:
                        yield name, line, cells
            except NoHeader as error:
                # Notes and metadata lie beside data, but a lost table would change the splits.
                may_be_notes = file.ending in (".txt", ".json") and named_split(file.name) is None
                cause = explain_columns(error.found, settings)
                if not may_be_notes or len(source.files) == 1:
                    raise NoLabels(f"{file.name}: {cause}", error.found) from None
                skips.left_out(file.name, cause)
            except Unreadable as error:
                raise StageworkError(f"{file.name}: {error}.") from None

    def _examples(
        self, source: Source, labels: LabelColumn, skips: Skips
    ) -> Iterator[tuple[Any, ...]]:
        group_of = lru_cache(1024)(lambda text: f"{stable_hash(text):x}")
        has_group, end = self.settings.ingest.group, 1 + labels.width
        for name, line, cells in self._rows(source, labels, skips):
            group = cells.pop() if has_group else ""
            text, pair, is_pair = cells[0], "".join(cells[end:]), len(cells) > end
            if self.meta.setdefault("pairs", is_pair) != is_pair:
                raise StageworkError(
                    f"{name}: line {line} and the rows read before it mix single texts and pairs."
                )
            if (label := labels.read(name, cells[1:end], line)) is None:
                continue
            if not text or (is_pair and not pair):
                skips.left_out(name, "a text is empty", line)
            else:
                folded = text.casefold()
                yield (
                    name,
                    f"{name}:{line}",
                    group or group_of(folded),
                    stable_hash(folded, pair.casefold()),
                    label,
                    text,
                    pair,
                    label,
                )


def _read(file: SourceFile, choose: Choose) -> Iterator[Any]:
    rows = read_rows(file.path, choose)
    if file.path.stat().st_size > _LARGE_BYTES:
        yield from islice(rows, 1)  # here, so that this process sees the header
        yield from read_ahead(map(tuple, rows))  # plain tuples travel faster
    else:
        yield from rows


def _tables(source: Source, skips: Skips) -> Iterator[SourceFile]:
    """Yield one file for each name, since sets such as SNLI ship the same rows in two formats."""
    seen: dict[str, str] = {}
    for file in source.files:
        if file.ending not in ENDINGS and len(source.files) > 1:
            skips.left_out(file.name, "not a table (CSV, TSV, JSON, JSON Lines or xlsx)")
        elif seen.setdefault(file.stem, file.name) != file.name:
            skips.left_out(file.name, f"taken for another copy of {seen[file.stem]}")
        else:
            yield file
