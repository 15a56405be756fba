"""Telling which columns of a table hold the texts and the label."""

from collections.abc import Sequence

from stagework.config.data import MORE_LABEL_NAMES, TextTableSettings
from stagework.core.errors import listing
from stagework.sources.tables.rows import Columns, column_key, numbered_columns

_PAIRS = {
    "sentence1": "sentence2",
    "premise": "hypothesis",
    "sentencea": "sentenceb",
    "text1": "text2",
    "texta": "textb",
    "question1": "question2",
    "text": "textpair",
}
# The first tier that is present decides, and only if just one of its names is.
_TEXTS = [
    {"text"},
    {
        "sentence",
        "review",
        "message",
        "comment",
        "tweet",
        "content",
        "body",
        "question",
        "utterance",
        "document",
    },
]
_LABELS = [
    {"goldlabel"},
    {"label"},
    {
        "labels",
        "class",
        "category",
        "target",
        "sentiment",
        "intent",
        "topic",
        "entailmentjudgment",
        "isduplicate",
    },
]
_NO_PAIR = "none"


def has_label_name(header: Sequence[str]) -> bool:
    return bool(set(map(column_key, header)) & set(MORE_LABEL_NAMES).union(*_LABELS))


def _usual(keys: Sequence[str], tiers: list[set[str]]) -> str | None:
    for tier in tiers:
        if present := tier.intersection(keys):
            return present.pop() if len(present) == 1 else None
    return None


def _roles(
    header: Sequence[str], settings: TextTableSettings, labelled: bool
) -> dict[str, int | None]:
    """Give the position of each column that is needed, or None where it is unclear."""
    keys = [column_key(name) for name in header]
    given = {role: column_key(name) for role, name in _given(settings, labelled).items()}
    free = [key for key in keys if key not in given.values()]
    firsts = [first for first, second in _PAIRS.items() if first in free and second in keys]
    text = given.get("text") or (firsts[0] if firsts else _usual(free, _TEXTS))
    wanted: dict[str, str | None] = {"text": text}
    if labelled:
        labels: dict[str, str | None] = {
            role: key for role, key in given.items() if role.startswith("label")
        }
        tiers = [*_LABELS, set(MORE_LABEL_NAMES)]
        wanted |= labels if labels else {"label": _usual(free, tiers)}
    if "text_pair" in given:
        wanted["text_pair"] = given["text_pair"]
    elif text and _PAIRS.get(text) in free and settings.text_pair != _NO_PAIR:
        wanted["text_pair"] = _PAIRS[text]
    return {
        role: keys.index(key) if key and keys.count(key) == 1 else None
        for role, key in wanted.items()
    }


def _given(settings: TextTableSettings, labelled: bool) -> dict[str, str]:
    """The names of the columns by their roles, in the order of `choose_columns`."""
    labels = settings.label_columns if labelled else []
    given = {
        "text": settings.text,
        **{f"label{number or ''}": name for number, name in enumerate(labels)},
        "text_pair": None if settings.text_pair == _NO_PAIR else settings.text_pair,
    }
    return {role: name for role, name in given.items() if name is not None}


def choose_columns(
    header: Sequence[str], settings: TextTableSettings, labelled: bool = True
) -> Columns | None:
    """Find the columns of the text, the labels, and any second text, in that order."""
    places = list(_roles(header, settings, labelled).values())
    if None not in places:
        return Columns([place for place in places if place is not None])
    given = _given(settings, labelled)
    if {"text", "label" if labelled else "text"} <= given.keys():
        return numbered_columns(list(given.values()), len(header))
    return None


def explain_columns(
    header: Sequence[str], settings: TextTableSettings, labelled: bool = True
) -> str:
    if not header:
        return "it is empty."
    given = _given(settings, labelled)
    problems = [
        f"there is not exactly one column '{given[role]}'"
        if role in given
        else f"the {role} column cannot be told"
        for role, place in _roles(header, settings, labelled).items()
        if place is None
    ]
    found = listing(f"'{name[:40]}'" for name in header)
    keys = (
        "tasks.text.ingest.text, .text_pair and .label"
        if labelled
        else "the options text and text_pair"
    )
    cause = " and ".join(problems) or "no header is near its top"
    return f"{cause}. Found: {found}. Name the columns in {keys}."
