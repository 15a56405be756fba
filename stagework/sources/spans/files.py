"""Tell whether a source has spans, and read each of its files in the way that suits it."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from stagework.config.data import TextTableSettings
from stagework.core.errors import Unreadable
from stagework.sources.archives import DAMAGED_ARCHIVE
from stagework.sources.files import Source, SourceFile, is_paperwork
from stagework.sources.spans.conll import SAMPLED_LINES, conll_texts, find_layout
from stagework.sources.spans.records import (
    Record,
    annotated,
    has_input,
    joined_words,
    plain_records,
    span_field,
)
from stagework.sources.spans.spans import Annotated, Unused
from stagework.sources.streams import open_bytes, read_lines
from stagework.sources.tables.json_rows import is_json
from stagework.sources.tables.read import read_rows
from stagework.sources.tables.rows import Columns, Layout, NoHeader
from stagework.sources.tables.wanted import has_label_name

_SAMPLED_FILES, _SAMPLED_BYTES, _SAMPLED_RECORDS = 8, 1 << 18, 500
# What any file of spans has near its start, so that other files are not parsed twice.
_SIGNS = re.compile(
    rb"""\A(PAR1|PK)|start\w*["']+ ?: ?\d|[\[(]\s*\d+,\s*\d+,\s*["']|["'\s,;][BIUS][-_]\w"""
    rb"""|(?m:^[BIS][-_]\w)|ner_tags"""
)
_NO_DATA = re.compile(r"\s*($|#|//)")


def _json_records(lines: Iterator[str]) -> Iterator[tuple[int, Any]]:
    numbered = ((number, line) for number, line in enumerate(lines, 1) if not _NO_DATA.match(line))
    first = next(numbered)
    try:
        whole, rest = json.loads(first[1], strict=False), list(islice(numbered, 1))
    except ValueError:
        try:
            whole, rest = json.loads("\n".join([first[1], *lines]), strict=False), []
        except ValueError as error:
            raise Unreadable(f"it is not valid JSON: {error}") from None
    if not rest:
        is_wrapped = isinstance(whole, dict) and whole.keys() == {"classes", "annotations"}
        whole = whole["annotations"] if is_wrapped else whole
        yield from enumerate(whole if isinstance(whole, list) else [whole], 1)
    for number, line in chain([first], rest, numbered) if rest else ():
        try:
            yield number, json.loads(line, strict=False)
        except ValueError:
            yield number, None


def _table_records(file: SourceFile, settings: TextTableSettings) -> Iterator[tuple[int, Any]]:
    header: list[str] = []

    def choose(names: Sequence[str]) -> Columns | None:
        header[:] = names
        columns = Columns([0], kept=range(len(names)), blanks_nested=True)
        return columns if has_input(names, settings) else None

    for row in read_rows(file.path, choose, Layout(settings.encoding, settings.separator)):
        if row.fault or any(cell not in (None, "") for cell in row.kept):
            yield row.line, None if row.fault else dict(zip(header, row.kept, strict=True))


def _head(file: SourceFile, settings: TextTableSettings) -> list[str]:
    is_binary = file.ending in (".parquet", ".xlsx")
    return (
        [] if is_binary else list(islice(read_lines(file.path, settings.encoding), SAMPLED_LINES))
    )


def records_of(file: SourceFile, settings: TextTableSettings) -> Iterator[tuple[int, Record]]:
    filled = [(0, line) for line in _head(file, settings) if not _NO_DATA.match(line)]
    lines = read_lines(file.path, settings.encoding)
    records = _json_records(lines) if is_json(filled) else _table_records(file, settings)
    try:
        yield from joined_words((n, flat) for n, own in records for flat in plain_records(own))
    except (KeyError, TypeError, AttributeError):
        raise Unreadable("its JSON is not laid out as its tool writes it") from None


def _conll(file: SourceFile, settings: TextTableSettings) -> Iterator[Annotated | Unused] | None:
    head, column = _head(file, settings), next(iter(settings.label_columns), None)
    if is_json([(0, line) for line in head[:1]]):
        return None
    layout = find_layout(head, bool(settings.label_kind), column)
    return conll_texts(read_lines(file.path, settings.encoding), layout) if layout else None


def span_files(source: Source) -> list[SourceFile]:
    return [file for file in source.files if len(source.files) == 1 or not is_paperwork(file.name)]


def has_spans(source: Source, settings: TextTableSettings) -> bool:
    """Whether spans are the labels. Beside a class, as a tweet's hashtags are, they are not."""
    if settings.label_kind:
        return str(settings.label_kind) == "spans"
    for file in span_files(source)[:_SAMPLED_FILES]:
        with suppress(Unreadable, *DAMAGED_ARCHIVE), open_bytes(file.path) as stream:
            start = stream.read(_SAMPLED_BYTES)
            if not _SIGNS.search(
                start if start[:2] in (b"PA", b"PK") else start.replace(b"\0", b"")
            ):
                continue
            if _conll(file, settings):
                return True
            records = [own for _, own in islice(records_of(file, settings), _SAMPLED_RECORDS)]
            fields = {span_field(record, settings) for record in records} - {None}
            others = {name for own in records for name in own.keys() - fields if own[name]}
            is_named = not fields.isdisjoint(settings.label_columns)
            has_class = settings.label or has_label_name([*others]) or "accept" in others
            if fields and (is_named or not has_class):
                return True
    return False


def annotated_texts(
    file: SourceFile, settings: TextTableSettings
) -> Iterator[Annotated | Unused] | None:
    """Return the file's texts, or None if it has no spans."""
    if texts := _conll(file, settings):
        return texts
    with suppress(NoHeader):
        fields = (span_field(record, settings) for _, record in records_of(file, settings))
        if field := next(filter(None, fields), None):
            return _of_records(file, field, settings)
    return None


def _of_records(
    file: SourceFile, field: str, settings: TextTableSettings
) -> Iterator[Annotated | Unused]:
    for line, record in records_of(file, settings):
        yield (
            annotated(line, record, field, settings) if record else Unused(line, "it is no record")
        )
