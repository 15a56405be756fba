"""Tell when new inputs differ plainly from the training data.

Each of an input's traits has oddities, such as a value above the usual range. The model stores the
rounded ends of that range, and how often training had each oddity.
"""

import math
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from stagework.core.errors import listing
from stagework.core.log import shortened
from stagework.inputs.input import Input, InputSet
from stagework.store.columns import Table, concatenated
from stagework.store.input_keys import by_input, input_table

_ODDITIES = {
    "value": ("are below {0:.12g}", "are above {1:.12g}"),
    "length": ("have under {0:.0f} characters", "have over {1:.0f} characters"),
    "brightness": ("are unusually dark", "are unusually bright"),
    "seconds": ("last under {0:.12g} seconds", "last over {1:.12g} seconds"),
    "blank": ("are blank",),
    "category": ("are new categories",),
    "language": ("are in another language, mostly '{language}'",),
}
_MOST_ROWS, _MOST_BYTES = 20_000, 1 << 25  # of the training split's sample
_TAIL = 0.025  # the share beyond each end of the usual range
_USUAL_LANGUAGE = 0.05
_LEAST_RISE, _LEAST_RATIO = 0.2, 3  # of an oddity's share
_STANDARD_ERRORS = 3
_FEWEST_ROWS = 5


def summary(input: Input[Any, Any], examples: Table, train: np.ndarray) -> dict[str, Any]:
    """Return the field `usual` of the input's state, if it has traits."""
    if type(input).traits is Input.traits:
        return {}
    most = np.clip(_MOST_BYTES * len(examples) // (examples.nbytes + 1), 50, _MOST_ROWS)
    rows = np.sort(np.random.default_rng(0).permutation(train)[:most])
    usual = {}
    for name, values in input.traits(_sample(examples, rows)).items():
        bounds = _bounds(values)
        shares = [round(float(marks.mean()), 3) for marks in _oddities(values, bounds)]
        usual[name] = {"bounds": bounds, "shares": shares}
    return {"usual": usual}


def _sample(examples: Table, rows: np.ndarray) -> Table:
    """Take scattered rows in blocks, since reading them at once would map the whole file."""
    blocks = [block for _, block in examples.blocks(rows, _MOST_BYTES * len(rows) // len(examples))]
    columns = {name: concatenated([block[name] for block in blocks]) for name in examples.columns}
    return Table(columns, examples.meta)


def _bounds(values: np.ndarray) -> list[Any]:
    """Return the usual range of numbers, or the usual ones among names."""
    if values.dtype.kind == "U":
        names, counts = np.unique(values, return_counts=True)
        return sorted({"", *names[counts >= _USUAL_LANGUAGE * len(values)].tolist()})
    if values.dtype == bool or np.isnan(values).all():
        return []
    low, middle, high = np.nanquantile(values, [_TAIL, 0.5, 1 - _TAIL]).tolist()
    if low >= 0:  # a smaller unit would otherwise stay inside a range that starts at zero
        low = max(low, middle / 10)
    step = 10 ** (math.floor(math.log10(high - low or abs(high) or 1)) - 1)
    ends = math.floor(low / step) * step, math.ceil(high / step) * step
    return [float(f"{end:.15g}") for end in ends]


def _oddities(values: np.ndarray, bounds: list[Any]) -> list[np.ndarray]:
    if values.dtype == bool:
        return [values]
    if values.dtype.kind == "U":
        return [~np.isin(values, bounds)]
    return [values < bounds[0], values > bounds[1]] if bounds else []


class Drift:
    """Counts the oddities in blocks of new examples."""

    def __init__(self, inputs: InputSet, facts: dict[str, Any]) -> None:
        self._inputs = {key: input for key, input in inputs.items() if input.state.usual}
        self._entries = by_input(facts)
        self._counts: dict[tuple[str, str, int], np.ndarray] = defaultdict(lambda: np.zeros(2))
        self._languages: dict[str, Counter[str]] = defaultdict(Counter)

    def watch(self, examples: Table) -> None:
        for key, input in self._inputs.items() if len(examples) >= _FEWEST_ROWS else ():
            for name, values in input.traits(input_table(examples, key)).items():
                bounds = input.state.usual[name]["bounds"]
                for number, marks in enumerate(_oddities(values, bounds)):
                    self._counts[key, name, number] += marks.sum(), len(marks)
                    if name == "language":
                        self._languages[key].update(values[marks].tolist())

    def warnings(self, subject: str = "The data") -> list[str]:
        """Return one line that names what has moved, or none."""
        moved = []
        for (key, name, number), (odd, count) in self._counts.items():
            usual = self._inputs[key].state.usual[name]
            before, now = usual["shares"][number], odd / count
            limit = min(max(before + _LEAST_RISE, _LEAST_RATIO * before), 1)
            if now > limit + _STANDARD_ERRORS * math.sqrt(limit * (1 - limit) / count):
                language = max(
                    self._languages[key], key=self._languages[key].__getitem__, default=""
                )
                what = _ODDITIES[name][number].format(*usual["bounds"], language=language)
                column = shortened(self._entries[key].get("column", ""), 40)
                whose = f"'{column}'" if key else "the inputs"
                moved.append((now, f"{now:.0%} of {whose} {what} ({before:.0%} in training)"))
        named = listing((text for _, text in sorted(moved, key=lambda entry: -entry[0])), 5)
        return [f"{subject} differs from the training data: {named}."] if moved else []


def drift_warnings(
    inputs: InputSet,
    facts: dict[str, Any],
    examples: Table,
    rows: np.ndarray,
    subject: str = "The data",
) -> list[str]:
    drift = Drift(inputs, facts)
    for _, block in examples.blocks(rows, _MOST_BYTES) if inputs else ():
        drift.watch(block)
    return drift.warnings(subject)
