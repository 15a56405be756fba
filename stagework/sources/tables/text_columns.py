"""Recognise the columns of a table that hold a text, or a pair of texts."""

from collections.abc import Iterable, Sequence

from stagework.config.data import TextTableSettings
from stagework.core.names import column_key
from stagework.sources.tables.rows import Columns
from stagework.sources.tables.wanted import WantedColumns, place_of, usual_name

_PAIRS = {
    "sentence1": "sentence2",
    "premise": "hypothesis",
    "sentencea": "sentenceb",
    "text1": "text2",
    "texta": "textb",
    "question1": "question2",
    "text": "textpair",
}
_TEXTS = [
    {"text"},
    {
        *("sentence", "review", "message", "comment", "tweet", "content", "body", "question"),
        *("utterance", "document"),
    },
]
_NO_PAIR = "none"


class TextColumns(WantedColumns):
    """Finds the role "text", any "text part 2" and so on, and a pair's "text_pair"."""

    def __init__(self, settings: TextTableSettings, labelled: bool = True) -> None:
        first, *more = settings.text_columns or [""]
        inputs = {"text": first} | {f"text part {n}": name for n, name in enumerate(more, 2)}
        self._joined = list(inputs)
        if settings.text_pair not in (None, _NO_PAIR):
            inputs["text_pair"] = settings.text_pair
        self._recognises_pair = settings.text_pair is None
        if labelled:
            keys = "tasks.text.ingest.text, .text_pair and .label"
            super().__init__(inputs, settings.label_columns, keys)
        else:
            super().__init__(inputs, None, "the options text and text_pair, as in -S text=NAME")

    @property
    def roles(self) -> Sequence[str]:
        return *self._joined, "text_pair"

    def input_places(self, keys: Sequence[str]) -> dict[str, int | None]:
        unnamed = self.unnamed(keys)
        firsts = (first for first, second in _PAIRS.items() if first in unnamed and second in keys)
        text = self.inputs["text"] or next(firsts, None) or usual_name(unnamed, _TEXTS)
        names = {**self.inputs, "text": text}
        if self._recognises_pair and (second := _PAIRS.get(column_key(text or ""))) in unnamed:
            names["text_pair"] = second
        return {role: place_of(name, keys) for role, name in names.items()}


def emptiness(parts: int) -> str:
    """Say why a row without a text is skipped. `parts` counts the columns that are joined."""
    return "every column of a text is empty" if parts > 1 else "a text is empty"


def joined(cells: Iterable[str]) -> str:
    return " ".join(filter(None, cells))


def choose_columns(
    header: Sequence[str], settings: TextTableSettings, labelled: bool = True
) -> Columns | None:
    """Find the columns of the text, of any second text, and the labels, in that order."""
    places = TextColumns(settings, labelled).find(header)
    return Columns([*places.inputs.values(), *places.label], places.in_header) if places else None


def explain_columns(
    header: Sequence[str], settings: TextTableSettings, labelled: bool = True
) -> str:
    return TextColumns(settings, labelled).explain(header)
