"""A text with its spans, and the two ways of giving them: a tag for each word, or offsets."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from stagework.core.errors import Unreadable

TAG = re.compile(r"O|([BIESLUM])[-_](.+)")
_STARTS, _ENDS = ("start", "start_offset", "start_char"), ("end", "end_offset", "end_char")
_KINDS = ("label", "labels", "type", "entity", "tag")


class Span(NamedTuple):
    start: int
    end: int
    kind: str


class Annotated(NamedTuple):
    """One person's reading of a text."""

    line: int
    text: str
    spans: Sequence[Span]
    document: str = ""  # within its file, if it is part of one
    cells: Mapping[str, Any] = {}  # the record's other fields
    task: str = ""  # the id by which a tool joins the readings of several people
    is_sure: bool = True  # False where no spans may mean that this person did not read it


class Unused(NamedTuple):
    line: int
    reason: str
    is_fault: bool = True


def from_tags(words: Sequence[str], tags: Sequence[str]) -> tuple[str, list[Span]]:
    """Join the words with spaces. Read BIO, IOB1, BIOES, BILOU and bare kinds as conlleval does."""
    if len(words) != len(tags):
        raise Unreadable("it has not as many tags as words")
    spans, start, open_kind = list[Span](), 0, None
    for word, tag in zip(words, tags, strict=True):
        match, end = TAG.fullmatch(tag), start + len(word)
        mark, kind = match.groups() if match else ("I", tag)
        if kind and kind == open_kind and mark in "IMEL":
            spans[-1] = spans[-1]._replace(end=end)
        elif kind:
            spans.append(Span(start, end, kind))
        start, open_kind = end + 1, kind if kind and mark in "BIM" else None
    return " ".join(words), spans


def is_offsets(value: Any) -> bool:
    """Whether it is a list of spans in any of the tools' notations."""
    return isinstance(value, list) and bool(value) and all(map(_fields, value))


def _fields(entry: Any) -> tuple[int, int, list[str], str | None] | None:
    """Return the start, the end, the kinds and any quoted text."""
    quoted = None
    if isinstance(entry, dict):
        quoted = entry.get("text") if isinstance(entry.get("text"), str) else None
        entry = [
            next((entry[k] for k in keys if k in entry), None) for keys in (_STARTS, _ENDS, _KINDS)
        ]
    match entry:
        case [int(start), int(end), str() | int() as kind]:
            return start, end, [str(kind)], quoted
        case [int(start), int(end), [str(), *_] as kinds]:
            return start, end, list(map(str, kinds)), quoted
    return None


def from_offsets(text: str, entries: Sequence[Any]) -> list[Span]:
    """Read offsets in characters. Convert those that count an emoji twice, as browsers do."""
    if len(given := list(filter(None, map(_fields, entries)))) < len(entries):
        raise Unreadable("a span lacks its start, its end or its label")

    def misfits(places: Sequence[int]) -> int:
        ends = ((start, end, quoted) for start, end, _, quoted in given)
        return sum(_misfit(text, places, *own) for own in ends)

    readings: list[Sequence[int]] = [range(len(text) + 1)]
    if max(text, default="") > "\uffff":
        readings.append([n for n, c in enumerate(f"{text} ") for _ in range(1 + (c > "\uffff"))])
    if not unicodedata.is_normalized("NFC", text):  # perhaps only since it was annotated
        readings.append([n for n, c in enumerate(f"{text} ") if not unicodedata.combining(c)])
    places, spans = min(readings, key=misfits), []
    for start, end, kinds, quoted in given:
        if not 0 <= start < end < len(places):
            raise Unreadable("a span is empty, or reaches beyond its text")
        start, end = places[start], places[end]
        if quoted and _plain(text[start:end]) != _plain(quoted):
            raise Unreadable("a span's offsets do not point to the words that it quotes")
        start += len(text[start:end]) - len(text[start:end].lstrip())
        end = start + len(text[start:end].rstrip())
        spans += [Span(start, end, kind) for kind in kinds if start < end]
    return spans


def _plain(words: str) -> list[str]:
    spaced = words.replace("\\n", " ")  # Label Studio quotes a line break so
    return unicodedata.normalize("NFC", spaced).split()


def _is_one_word(pair: str) -> bool:
    return all(c.isalnum() for c in pair) or bool(unicodedata.combining(pair[1]))


def _misfit(text: str, places: Sequence[int], start: int, end: int, quoted: str | None) -> int:
    """Count the signs that the offsets are misread: a cut word, a space at an end, other words."""
    if not 0 <= start < end < len(places) or places[start] == places[end]:
        return 10
    words = text[places[start] : places[end]]
    cuts = (text[at - 1 : at + 1] for at in (places[start], places[end]) if 0 < at < len(text))
    is_other = bool(quoted) and _plain(words) != _plain(quoted or "")
    return 10 * is_other + sum(map(_is_one_word, cuts)) + (words != words.strip())
