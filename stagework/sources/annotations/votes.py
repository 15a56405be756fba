"""Settle each example's label from the people who annotated it."""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import combinations
from statistics import fmean
from typing import Generic, TypeVar

from stagework.sources.annotations.tools import Tool
from stagework.sources.tables.numbers import parse_number
from stagework.sources.tables.rows import Exact, Listed

Row = TypeVar("Row")
_MOST_RATINGS = 11  # whole numbers, which may be classes


def names_in(cell: str, separator: str | None) -> list[str]:
    if isinstance(cell, Listed):
        return [name if isinstance(name, str) else json.dumps(name) for name in json.loads(cell)]
    parts = cell.split(separator) if separator else [cell]
    return parts if all(parts) else [cell] if cell else []  # as in `c#`


@dataclass
class _Item(Generic[Row]):
    rows: list[Row] = field(default_factory=list)
    by_person: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))


class Votes(Generic[Row]):
    def __init__(self) -> None:
        self._items: dict[Hashable, _Item[Row]] = defaultdict(_Item)
        # A table of one's own can have doccano's columns. Its plain cells are then read as usual.
        self._are_names = False

    def add(self, item: Hashable, person: str, cell: str, tool: Tool, row: Row) -> None:
        """A person's later answer replaces an earlier one, unless each was about one label."""
        names, separator = names_in(cell, tool.separator), tool.separator
        if isinstance(cell, Listed) or not tool.asks_label_by_label:
            self._items[item].by_person[person].clear()
        self._are_names |= not separator or isinstance(cell, Listed) or len(names) > 1
        self._items[item].rows.append(row)
        self._items[item].by_person[person].update(names)

    def settled(self, kind: str | None) -> Iterator[tuple[Row, str | None, str]]:
        """Yield each row with its example's label, or else with the reason for leaving it out."""
        answers = [names for item in self._items.values() for names in item.by_person.values()]
        has_several = kind == "multilabel" or any(len(names) > 1 for names in answers)
        distinct = set[str]().union(*answers)
        are_numbers = not has_several and all(parse_number(name).values for name in distinct)
        are_ratings = len(distinct) <= _MOST_RATINGS and all(map(str.isdecimal, distinct))
        is_quantity = are_numbers and (kind == "number" or not (kind or are_ratings))
        for item in self._items.values():
            item.by_person = {p: own for p, own in item.by_person.items() if own or has_several}
            given = list(item.by_person.values())
            counts = Counter(name for names in given for name in names)
            tied: list[str] = []
            if is_quantity and len(counts) > 1:
                numbers = (next(iter(parse_number(n).values.values())) for n in counts.elements())
                chosen: list[str] = [Exact(round(fmean(numbers), 10))]
            elif has_several:
                chosen = sorted(name for name in counts if 2 * counts[name] > len(given))
                tied = sorted(name for name in counts if 2 * counts[name] == len(given))
            else:
                chosen = sorted(name for name in counts if counts[name] == max(counts.values()))
                tied = chosen if len(chosen) > 1 else []
            if tied or not given:
                why = "its annotators' votes are tied" if tied else "no label was chosen"
                yield from ((row, None, why) for row in item.rows)
                continue
            is_plain = are_numbers or (len(chosen) == 1 and not self._are_names)
            label = chosen[0] if is_plain else Listed(json.dumps(chosen, ensure_ascii=False))
            yield item.rows[0], label, ""
            yield from ((row, None, "it is a further vote on an example") for row in item.rows[1:])

    def agreement(self) -> dict[str, float] | None:
        """Return how often two people gave an example the same answer, if any two shared one."""
        shares = [
            sum(first == second for first, second in pairs) / len(pairs)
            for item in self._items.values()
            if (pairs := list(combinations(item.by_person.values(), 2)))
        ]
        return {"share": sum(shares) / len(shares), "examples": len(shares)} if shares else None
