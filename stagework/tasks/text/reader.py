"""Labelled texts from tables."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from stagework import task
from stagework.core.errors import StageworkError, Unreadable
from stagework.core.hashing import stable_hash
from stagework.io.labels.column import LabelCells, LabelColumn
from stagework.io.labels.tables import TableRow, Tables, groups_meta
from stagework.io.sources.downloads import Download
from stagework.io.sources.files import Source, SourceFile, is_paperwork, open_source
from stagework.io.sources.skips import Skips
from stagework.io.tables.read import ENDINGS, OTHER_ENDINGS
from stagework.io.tables.text_columns import choose_columns, explain_columns
from stagework.store.labels import canonical_label
from stagework.store.splits import GIVEN_SPLIT, TEST
from stagework.tasks.text.data_settings import DataSections
from stagework.tasks.text.toy import write_toy

SNLI = Download(
    "https://nlp.stanford.edu/projects/snli/snli_1.0.zip",
    "sha256:afb3d70a5af5d8de0d9d81e2637e0fb8c22d1235c2749d83125ca43dab0dbd3e",
)
_COLUMNS = (
    *("file", "id", "group", "fingerprint", "stratum", GIVEN_SPLIT),
    *("text", "text_pair", "label"),
)
_GROUPS = ("patient", "patientid", "subjectid", "participant", "participantid")
_SUMMARIES = ("total", "totals", "grand total", "subtotal", "sum", "average")
_MOST_UNLABELLED_SHARE = 0.1  # SNLI has 0.02
_BLOCK_ROWS = 2000


def _snli() -> Source:
    return open_source(SNLI.fetch(), lambda name: name.endswith(".jsonl"))


class Reader(task.Reader[DataSections]):
    named_sets = {"snli": _snli}

    def write_toy(self, folder: Path) -> None:
        write_toy(folder)

    def write_item(self, item: dict[str, Any], start: Path) -> dict[str, Any]:
        names = {"input": "text", "second": "text_pair"}
        row = {names.get(key, key): value for key, value in item.items()}
        if not all(isinstance(row.get(name, ""), str) for name in names.values()):
            raise Unreadable("its input should be the text itself, not its tokens")
        return {key: own.tolist() if hasattr(own, "tolist") else own for key, own in row.items()}

    def read(self, source: Source, skips: Skips) -> Iterator[Mapping[str, Any]]:
        labels = LabelColumn(self.settings.ingest, "text", skips)
        labels.survey(self.label_cells(source, labels))
        tables = self._tables(labels, skips)
        examples = self._examples(source, tables)
        while block := list(islice(examples, _BLOCK_ROWS)):
            columns: dict[str, Any] = dict(zip(_COLUMNS, zip(*block, strict=True), strict=True))
            yield columns | {GIVEN_SPLIT: np.array(columns[GIVEN_SPLIT], np.int8)}
        alike = "premise" if self.meta.get("pairs") else "text"
        self.meta["groups_from"] = f"having the same {alike} (tasks.text.ingest.group)"
        self.meta |= labels.finish() | groups_meta(tables.group_column, labels.key)

    def label_cells(self, source: Source, labels: LabelColumn) -> Iterator[LabelCells]:
        """The labels as they are saved, for a first look at the whole column."""
        for row in self._rows(source, self._tables(labels, Skips())):
            yield row.table, row.cells[1 : 1 + labels.width]

    def _tables(self, labels: LabelColumn, skips: Skips) -> Tables:
        settings = self.settings.ingest
        choose = partial(choose_columns, settings=settings)
        explain = partial(explain_columns, settings=settings)
        groups = _GROUPS if settings.knows_more_names else ()
        return Tables(settings, labels, skips, choose, explain, "text", groups, needs_all=True)

    def _rows(self, source: Source, tables: Tables) -> Iterator[TableRow]:
        """The rows whose label does not mean that they have none."""
        settings, skips = self.settings.ingest, tables.skips
        unlabelled = set(map(canonical_label, settings.unlabelled))
        is_asked = "unlabelled" in settings.model_fields_set
        if tables.labels.kind == "number" and not is_asked:
            unlabelled.clear()  # -1 is a number like any other
        if isinstance(settings.label, list):
            unlabelled.discard("-")  # in a 0/1 column it means no
        canonical, end = lru_cache(1024)(canonical_label), 1 + tables.labels.width
        kept, minus_ones = Counter[str](), Counter[str]()
        for row in tables.rows(list(_table_files(source, skips))):
            if none := unlabelled.intersection(map(canonical, row.cells[1:end])):
                reason = f"the label {min(none)} means none (tasks.text.ingest.unlabelled)"
                skips.left_out(row.table, reason, row.line)
                minus_ones[row.table] += "-1" in none and row.split != TEST
            else:
                kept[row.table] += 1
                yield row
        dropped = sum(minus_ones[table] for table in kept)
        if not is_asked and dropped > max(5, _MOST_UNLABELLED_SHARE * (dropped + kept.total())):
            raise StageworkError(
                f"data: {dropped:,} rows have the label -1. That could be a class, or mean that "
                "they have no label. Set tasks.text.ingest.unlabelled to [] for the first, or to "
                "[-1] for the second."
            )

    def _examples(self, source: Source, tables: Tables) -> Iterator[tuple[Any, ...]]:
        group_of = lru_cache(1024)(lambda text: f"{stable_hash(text):x}")
        labels, end = tables.labels, 1 + tables.labels.width
        for name, line, cells, group, split in self._rows(source, tables):
            text, pair, is_pair = cells[0], "".join(cells[end:]), len(cells) > end
            if self.meta.setdefault("pairs", is_pair) != is_pair:
                raise StageworkError(
                    f"{name}: line {line} and the rows read before it mix single texts and pairs."
                )
            if (label := labels.read(name, cells[1:end], line)) is None:
                continue
            if not text or (is_pair and not pair):
                tables.skips.bad(name, "a text is empty", line)
                continue
            folded = text.casefold()
            if labels.kind == "number" and not is_pair and folded.rstrip(":") in _SUMMARIES:
                tables.skips.left_out(name, "it is taken for a summary of the other rows", line)
                continue
            fingerprint, group = stable_hash(folded, pair.casefold()), group or group_of(folded)
            yield name, f"{name}:{line}", group, fingerprint, label, split, text, pair, label


def _table_files(source: Source, skips: Skips) -> Iterator[SourceFile]:
    for file in source.files:
        if len(source.files) > 1 and is_paperwork(file.name):
            skips.left_out(file.name, "it is documentation, not a table")
        elif file.ending in ENDINGS or len(source.files) == 1:
            yield file
        elif file.ending in OTHER_ENDINGS:
            skips.bad(file.name, "its format is not supported; save it as CSV, xlsx or Parquet")
            skips.notes.warn("not used, since its format is not supported.", file.name)
        else:
            skips.left_out(file.name, "not a table (CSV, TSV, JSON, JSON Lines, xlsx or Parquet)")
