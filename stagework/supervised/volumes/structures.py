"""Read the names of channels and mask structures from `dataset.json` or from file names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from stagework.core.errors import StageworkError
from stagework.core.files import read_json
from stagework.inputs.volume.cases import Case
from stagework.sources.files import Source
from stagework.sources.skips import Skips
from stagework.store.labels import canonical_label, value_counts
from stagework.targets.masks.labels import values_by_structure

DESCRIPTION = "dataset.json"
_MOST = 255


@dataclass(frozen=True)
class Description:
    """The names in `dataset.json`, keyed by their numbers as texts."""

    structures: dict[str, str] = field(default_factory=dict)
    channels: dict[str, str] = field(default_factory=dict)

    def channel_names(self, numbers: Sequence[str]) -> list[str]:
        """Look up the names for the numbers in the channels' file names, such as `0001`."""
        return [self.channels.get(number.lstrip("0") or "0", number) for number in numbers]

    def ct_channels(self, numbers: Sequence[str]) -> dict[int, bool]:
        """Whether each channel that it names is CT."""
        names = enumerate(zip(numbers, self.channel_names(numbers), strict=True))
        return {place: name.lower() == "ct" for place, (word, name) in names if name != word}


def read_description(source: Source, skips: Skips) -> Description | None:
    description = None
    for file in source.files:
        if file.path.name == DESCRIPTION:
            skips.used(file.name)
            content = read_json(file.path)
            content = content if isinstance(content, dict) else {}
            channels = content.get("channel_names") or content.get("modality")
            description = Description(_by_number(content.get("labels")), _by_number(channels))
    return description


def _by_number(names: Any) -> dict[str, str]:
    """Key the names by their numbers, whichever way round the file has them."""
    pairs = (map(str, pair) for pair in names.items()) if isinstance(names, dict) else ()
    return dict((a, b) if a.isdecimal() else (b, a) for a, b in pairs)


class Structures:
    def __init__(
        self, cases: Sequence[Case], description: Description | None, facts: Mapping[str, Any]
    ) -> None:
        """`facts` are those of a saved model, whose structures keep their values."""
        self._described = description.structures if description else {}
        self._spelt = {name.lower(): name for case in cases for name in case.masks if name}
        self._seen = np.zeros(_MOST + 1, bool)
        trained = values_by_structure(facts)
        known = {name: trained.get(canonical_label(name)) for name in sorted(self._spelt)}
        # By name in lower case, if each has a file. A lone word may just be part of a mask's name.
        self.values: dict[str, int] = {}
        if len(known) > 1 or (len(trained) > 2 and any(known.values())):
            free = (value for value in count(1) if value not in trained.values())
            self.values = {name: value or next(free) for name, value in known.items()}
        if max(self.values.values(), default=0) > _MOST:
            raise StageworkError(
                f"data: by their names, the masks are of {len(self.values):,} structures, such as "
                f"{min(self.values)}, and the limit is {_MOST}."
            )

    def see(self, mask: np.ndarray | None) -> None:
        if mask is not None and len(self._spelt) == 1:
            self._seen |= value_counts(mask) > 0

    def names(self) -> dict[str, str]:
        """Return the structures' names by mask value, once all masks have been seen."""
        values = self.values
        if not values and len(seen := np.flatnonzero(self._seen[1:]) + 1) == 1:
            values = dict.fromkeys(self._spelt, int(seen[0]))
        of_files = {str(value): self._spelt[name] for name, value in values.items()}
        of_files |= {"0": "background"} if of_files else {}
        return of_files if self.values else of_files | self._described
