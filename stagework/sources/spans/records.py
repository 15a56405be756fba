"""Read spans from records: those of doccano, Label Studio, Prodigy, spaCy and Hugging Face."""

import ast
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from stagework.config.data import TextTableSettings
from stagework.core.errors import Unreadable
from stagework.core.names import column_key
from stagework.sources.annotations.tools import tool_of
from stagework.sources.spans.spans import (
    TAG,
    Annotated,
    Unused,
    from_offsets,
    from_tags,
    is_offsets,
)
from stagework.sources.tables.text_columns import TextColumns

Record = dict[str, Any]
_OF_SPANS = ("spans", "ents", "entities", "label", "labels", "annotations")
_OF_WORDS, _OF_TAGS = (
    ("tokens", "words", "word", "token"),
    ("nertags", "ner", "tags", "tag", "labels", "label"),
)
_OF_SENTENCES = ("sentence", "sentenceid", "sentid", "sentenceidx")


def _named(record: Record, keys: Iterable[str]) -> str | None:
    names = {column_key(name): name for name in record}
    return next((names[key] for key in map(column_key, keys) if key in names), None)


def _value(cell: Any) -> Any:
    """Parse a list that a table holds as text, in JSON or as Python prints it."""
    if isinstance(cell, str) and cell.startswith("["):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, RecursionError, TypeError):
                return parse(cell)
    return cell


def plain_records(record: Any) -> Iterator[Record]:
    """Lay a tool's nested record out as flat ones, each with a text and its spans or tags."""
    match record:
        case {"data": dict(data), "annotations": list(annotations)}:  # Label Studio
            task = data | {"id": record.get("id"), "annotator": None, "annotation_id": None}
            done = [a for a in annotations if isinstance(a, dict) and not a.get("was_cancelled")]
            for annotation in done:
                results = annotation.get("result") or []
                spans = [
                    result.get("value") for result in results if result.get("type") == "labels"
                ]
                yield task | {"annotation_id": True, "spans": spans}
            yield from [] if done else [task]
        case {"paragraphs": list(paragraphs)}:  # spaCy's training format
            for sentence in (own for paragraph in paragraphs for own in paragraph["sentences"]):
                words = [token["orth"] for token in sentence["tokens"]]
                tags = [token.get("ner", "O") for token in sentence["tokens"]]
                yield {"tokens": words, "ner": tags, "doc_id": record.get("id")}
        case [str(text), {"entities": list(spans)}]:  # spaCy's examples
            yield {"text": text, "spans": spans}
        case dict():
            yield {name: _value(cell) if name != "text" else cell for name, cell in record.items()}
        case _:
            yield {}


def joined_words(records: Iterable[tuple[int, Record]]) -> Iterator[tuple[int, Record]]:
    """Join the rows of a table that has a row for each word, and a column of sentences."""
    sentence = None

    def sentence_of(entry: tuple[int, Record]) -> object:
        nonlocal sentence
        names = [_named(entry[1], keys) for keys in (_OF_SENTENCES, _OF_WORDS[2:], _OF_TAGS)]
        if not all(name and isinstance(entry[1][name], str | int | None) for name in names):
            return None
        # Some tables name a sentence only at its first word.
        sentence = sentence if (given := entry[1][str(names[0])]) in (None, "") else (given,)
        return sentence

    for key, run in groupby(records, sentence_of):
        if key is None:
            yield from run
            continue
        lines, rows = zip(*run, strict=True)
        names = [str(_named(rows[0], keys)) for keys in (_OF_WORDS[2:], _OF_TAGS)]
        yield lines[0], rows[0] | {name: [str(row[name]) for row in rows] for name in names}


def _tagged(record: Record, settings: TextTableSettings) -> tuple[list[str], list[Any]] | None:
    words = record.get(_named(record, settings.text_columns or _OF_WORDS) or "")
    tags = record.get(_named(record, settings.label_columns or _OF_TAGS) or "")
    are_words = isinstance(words, list) and all(isinstance(word, str) for word in words)
    return (list(words or ()), tags) if are_words and isinstance(tags, list) else None


def span_field(record: Record, settings: TextTableSettings) -> str | None:
    """Name the field that holds this record's spans or tags, if it has any."""
    if tagged := _tagged(record, settings):
        are_tags = all(isinstance(tag, int) or TAG.fullmatch(str(tag)) for tag in tagged[1])
        is_one_each = len(tagged[0]) == len(tagged[1]) > 0
        if is_one_each and (are_tags or settings.label_kind):
            return _named(record, settings.label_columns or _OF_TAGS)
    asked = _named(record, settings.label_columns)
    fields = [asked] if asked else [*filter(record.__contains__, _OF_SPANS), *record]
    return next((name for name in fields if name and is_offsets(record[name])), None)


def annotated(
    line: int, record: Record, field: str, settings: TextTableSettings
) -> Annotated | Unused:
    """Read one flat record. `field` is the one in which its file has the spans."""
    tool = tool_of(record)
    # doccano tells by an empty list, which here may just mean that the text has no span.
    if tool and (why := tool.why_unlabelled(str(record[tool.verdict] or ""), [field])):
        return Unused(line, why, is_fault=False)
    try:
        if (tagged := _tagged(record, settings)) and not is_offsets(record.get(field)):
            if not all(isinstance(tag, str) for tag in tagged[1]):
                raise Unreadable("its tags are numbers without names; write them as O, B-X and I-X")
            text, spans = from_tags(*tagged)
        else:
            text, entries = _text(record, settings), record.get(field) or []
            if not isinstance(entries, list):
                raise Unreadable(f"its '{field}' is no list of spans")
            spans = from_offsets(text, entries)
    except Unreadable as error:
        return Unused(line, str(error))
    document = record.get(_named(record, ("docid", "documentid", "doc", "articleid")) or "")
    cells = {
        n: cell for n, cell in record.items() if cell is not text and not (tool and tool.is_own(n))
    }
    task, is_sure = str(record[tool.item]) if tool else "", not (tool and tool.name == "doccano")
    return Annotated(
        line, text, spans, "" if document is None else f"={document}", cells, task, is_sure
    )


def has_input(header: Sequence[str], settings: TextTableSettings) -> bool:
    """Whether a table's header names a text or words."""
    record = dict.fromkeys(header, "")
    return len(record) > 1 and bool(text_field(record, settings) or _named(record, _OF_WORDS))


def text_field(record: Record, settings: TextTableSettings) -> str | None:
    names = [name for name, cell in record.items() if isinstance(cell, str)]
    place = TextColumns(settings, labelled=False).input_places(list(map(column_key, names)))["text"]
    return None if place is None else names[place]


def _text(record: Record, settings: TextTableSettings) -> str:
    if (name := text_field(record, settings)) is None:
        raise Unreadable("its text cannot be told; name its field in tasks.text.ingest.text")
    return record[name]
