"""Find the columns of the inputs and of the label in a table's header."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from stagework.config.data import MORE_LABEL_NAMES
from stagework.core.errors import listing
from stagework.core.names import column_key
from stagework.sources.annotations.tools import of_examples, tool_of

_LABELS = [
    {"goldlabel"},
    {"label"},
    {
        *("labels", "class", "category", "target", "sentiment", "intent", "topic"),
        *("entailmentjudgment", "isduplicate"),
    },
    set(MORE_LABEL_NAMES),
]


class Places(NamedTuple):
    """The indices of the wanted columns. `in_header` is False for a table without a header."""

    inputs: dict[str, int]
    label: list[int]
    in_header: bool = True


class WantedColumns:
    """Finds columns by their names, or by numbers such as `#2` in a table without a header.

    A subclass may recognise inputs that are not named, and may leave out the last roles.
    """

    says_roles = True  # whether the log says which column each input was found in
    is_verbatim = False  # as in `Columns`
    categories: Collection[str] = ()  # the roles whose cells may be ids that the split can use

    def __init__(
        self, inputs: Mapping[str, str | None], label: Sequence[str] | None, keys: str
    ) -> None:
        """`inputs` has the column's name for each role. `keys` are the settings that name them.

        With an empty `label`, the usual names are recognised. With None, no label is wanted.
        """
        self.inputs = inputs
        self.label = label
        self.keys = keys

    @property
    def roles(self) -> Sequence[str]:
        return list(self.inputs)

    def input_places(self, keys: Sequence[str]) -> dict[str, int | None]:
        """Find each role's column among the header's `column_key`s, or None if it is unclear."""
        return {role: place_of(name, keys) for role, name in self.inputs.items()}

    def label_places(self, keys: Sequence[str]) -> list[int | None]:
        if self.label is None:
            return []
        if self.label:
            return [place_of(name, keys) for name in self.label]
        return [place_of(usual_name(self.unnamed(keys), _LABELS), keys)]

    def unnamed(self, keys: Sequence[str]) -> list[str]:
        """Keep the columns that no setting names."""
        named = {column_key(name) for name in (*self.inputs.values(), *(self.label or ())) if name}
        return [key for key in keys if key not in named]

    def find(self, header: Sequence[str]) -> Places | None:
        keys = list(map(column_key, header))
        if by_name := _complete(self.input_places(keys), self.label_places(keys), True):
            return by_name
        inputs = {role: _numbered(name, len(header)) for role, name in self.inputs.items()}
        labels = () if self.label is None else self.label or [""]
        return _complete(inputs, [_numbered(name, len(header)) for name in labels], False)

    def find_in_export(self, header: Sequence[str], asked: Collection[str] = ()) -> Places | None:
        """Like `find`, but pass over an annotation tool's own columns, unless they are `asked` for.

        Its user names the label's column, so that is found as the only one that is no input.
        """
        names = of_examples(header, asked)
        if (
            self.label == []
            and "annotation_id" in header
            and sum(has_label_name([n]) for n in names) > 1
        ):
            return None  # such as a label that was imported, beside the annotators' answers
        if (places := self.find(names)) or self.label != [] or not tool_of(header):
            return places
        renamed = ([*names[:n], "label", *names[n + 1 :]] for n in range(len(names)) if names[n])
        found = [
            places
            for places in map(self.find, renamed)
            if places and "id" not in (names[at] for at in (*places.label, *places.inputs.values()))
        ]
        return found[0] if len(found) == 1 else None

    def explain(self, header: Sequence[str]) -> str:
        """Say why `find` did not take the header."""
        if not header:
            return "it is empty."
        keys = list(map(column_key, header))
        inputs, labels = self.input_places(keys), self.label_places(keys)
        missing = [(role, self.inputs.get(role)) for role in inputs if inputs[role] is None]
        label_names = zip(self.label or [""], labels, strict=False)
        missing += [("label", name) for name, place in label_names if place is None]
        cause = " and ".join(
            f"there is {'more than one' if column_key(name) in keys else 'no'} column '{name}'"
            if name
            else f"the {role} column cannot be told"
            for role, name in missing[:5]
        )
        names = listing(f"'{name[:40]}'" for name in header)
        cause = cause or "more than one column could be the label" * ("annotation_id" in header)
        cause = cause or "no header is near its top"
        return f"{cause}. Found: {names}. Name the columns in {self.keys}."


def has_label_name(header: Sequence[str]) -> bool:
    return any(column_key(name) in tier for name in header for tier in _LABELS)


def usual_name(keys: Collection[str], tiers: Sequence[set[str]]) -> str | None:
    """Pick from the first tier that has any of the keys, unless it has several."""
    for tier in tiers:
        if present := tier.intersection(keys):
            return present.pop() if len(present) == 1 else None
    return None


def place_of(name: str | None, keys: Sequence[str]) -> int | None:
    """Find the column of this name, if there is exactly one."""
    key = column_key(name or "")
    return keys.index(key) if key and keys.count(key) == 1 else None


def _numbered(name: str | None, width: int) -> int | None:
    number = re.fullmatch(r"#(\d+)", name or "")
    return int(number[1]) - 1 if number and 1 <= int(number[1]) <= width else None


def _complete(
    inputs: dict[str, int | None], label: list[int | None], in_header: bool
) -> Places | None:
    places = Places(
        {role: place for role, place in inputs.items() if place is not None},
        [place for place in label if place is not None],
        in_header,
    )
    return places if (places.inputs, places.label) == (inputs, label) else None
