"""Labelled texts from tables."""

from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from stagework import task
from stagework.core.errors import StageworkError, Unreadable
from stagework.core.hashing import stable_hash
from stagework.io.sources.downloads import Download
from stagework.io.sources.files import Source, SourceFile, open_source
from stagework.io.sources.parallel import read_ahead
from stagework.io.sources.skips import Skips
from stagework.io.sources.split_names import named_split
from stagework.io.tables.read import ENDINGS, read_rows
from stagework.io.tables.rows import NoHeader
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
        for file in _tables(source, skips):
            examples = self._examples(file, skips)
            try:
                while block := list(islice(examples, _BLOCK_ROWS)):
                    yield dict(zip(_COLUMNS, zip(*block, strict=True), strict=True))
            except Unreadable as error:
                # Notes and metadata lie beside data, but a lost table would change the splits.
                may_be_notes = file.ending in (".txt", ".json") and named_split(file.name) is None
                if not isinstance(error, NoHeader):
                    raise StageworkError(f"{file.name}: {error}.") from None
                if not may_be_notes or len(source.files) == 1:
                    raise StageworkError(
                        f"{file.name}: {explain_columns(error.found, self.settings.ingest)}"
                    ) from None
                skips.left_out(file.name, explain_columns(error.found, self.settings.ingest))

    def _examples(self, file: SourceFile, skips: Skips) -> Iterator[tuple[Any, ...]]:
        settings = self.settings.ingest
        unlabelled = set(map(canonical_label, settings.unlabelled))
        label_of = lru_cache(1024)(canonical_label)
        group_of = lru_cache(1024)(lambda text: f"{stable_hash(text):x}")
        rows: Iterator[Any] = read_rows(file.path, partial(choose_columns, settings=settings))
        if file.path.stat().st_size > _LARGE_BYTES:
            rows = read_ahead(map(tuple, rows))  # plain tuples travel faster
        for sheet, line, cells, fault in rows:
            name = f"{file.name}/{sheet}" if sheet else file.name
            if fault:
                skips.bad(name, fault, line)
                continue
            group = cells.pop() if settings.group else ""
            text, label, pair = cells[0], label_of(cells[1]), "".join(cells[2:])
            is_pair = len(cells) > 2
            if self.meta.setdefault("pairs", is_pair) != is_pair:
                raise Unreadable(
                    f"line {line} and the rows read before it mix single texts and pairs"
                )
            if label in unlabelled:
                skips.left_out(
                    name, f"the label {label} means none (tasks.text.ingest.unlabelled)", line
                )
            elif not label:
                skips.left_out(name, "the label is empty", line)
            elif not text or (is_pair and not pair):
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
