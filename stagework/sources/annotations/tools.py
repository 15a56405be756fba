"""Recognise an annotation tool's table by its own columns."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from stagework.core.names import column_key


class Tool(NamedTuple):
    name: str
    markers: frozenset[str]  # the columns that tell it
    is_own: Callable[[str], bool]  # whether a column is about the annotating, and not the example
    item: str  # the column that names the example
    person: tuple[str, ...]  # the first of these that there is names the annotator; else the file
    verdict: str  # the column that `why_unlabelled` is given, beside the labels
    why_unlabelled: Callable[[str, Sequence[str]], str | None]
    separator: str | None = None  # between the labels of a plain cell
    asks_label_by_label: bool = False


SEVERAL = "_several"  # a column that a record gets if it declares that several labels may apply
LABEL_STUDIO_COLUMNS = (
    *("annotation_id", "annotator", "created_at", "updated_at", "lead_time"),
    *("agreement", "history"),
)
_TOOLS = (
    Tool(
        "Label Studio",
        frozenset({"annotation_id", "annotator", "id"}),
        lambda name: name in LABEL_STUDIO_COLUMNS or name.startswith("data."),
        "id",
        ("annotator",),
        "annotation_id",
        lambda annotation, _: None if annotation else "the task is cancelled or not annotated",
    ),
    Tool(
        "doccano",
        frozenset({"id", "label", "Comments"}),
        "Comments".__eq__,
        "id",
        (),
        "id",
        lambda _, labels: None if labels else "this annotator did not label it",
        "#",
    ),
    Tool(
        "Prodigy",
        frozenset({"_input_hash", "answer"}),
        lambda name: (
            name.startswith(("_", "config"))
            or name in ("answer", "accept", "options", "score", "meta.score", "priority")
        ),
        "_input_hash",
        ("_annotator_id", "_session_id"),
        "answer",
        lambda answer, _: None if answer == "accept" else f"its answer is '{answer[:20]}'",
        asks_label_by_label=True,
    ),
)


def tool_of(header: Collection[str]) -> Tool | None:
    return next((tool for tool in _TOOLS if tool.markers.issubset(header)), None)


def of_examples(header: Sequence[str], wanted_keys: Collection[str] = ()) -> list[str]:
    """Blank the names of a tool's own columns, unless a setting asks for them."""
    tool = tool_of(header)
    return [
        "" if tool and tool.is_own(name) and column_key(name) not in wanted_keys else name
        for name in header
    ]
