"""Read the names of channels and mask structures from `dataset.json`, headers or file names."""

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
    regions: dict[str, list[int]] = field(default_factory=dict)  # each joins several mask values
    ignored: int | None = None  # the mask value of voxels that nobody annotated

    def channel_names(self, numbers: Sequence[str]) -> list[str]:
        """Look up the names for the numbers in the channels' file names, such as `0001`."""
        return [self.channels.get(number.lstrip("0") or "0", number) for number in numbers]

    def ct_channels(self, numbers: Sequence[str]) -> dict[int, bool]:
        """Whether each channel that it names is CT."""
        numbers = numbers or list(self.channels)  # one file holds them all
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
            labels = content["labels"] if isinstance(content.get("labels"), dict) else {}
            lists = {name: own for name, own in labels.items() if isinstance(own, list)}
            plain = labels | {
                name: own[0] if len(own) == 1 else None for name, own in lists.items()
            }
            ignored = plain.pop("ignore", None)
            description = Description(
                _by_number({name: own for name, own in plain.items() if own is not None}),
                _by_number(channels),
                {name: own for name, own in lists.items() if len(own) > 1},
                ignored if isinstance(ignored, int) else None,
            )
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
        trained = values_by_structure(facts)
        segments = {case.name: case.segments for case in cases}
        declared = {canonical_label(name) for names in segments.values() for name in names}
        # A model that was trained on the segments' values knows none of their names.
        has_segments = bool(declared & trained.keys() if trained else declared)
        self._outlined = {
            case.name: has_segments * segments[case.name] or list(case.masks) for case in cases
        }
        self._spelt = {
            name.lower(): name for own in self._outlined.values() for name in own if name
        }
        self._seen = np.zeros(_MOST + 1, bool)
        known = {name: trained.get(canonical_label(name)) for name in sorted(self._spelt)}
        # By name in lower case, if each has a file. A lone word may just be part of a mask's name.
        self.values: dict[str, int] = {}
        if has_segments or len(known) > 1 or (len(trained) > 2 and any(known.values())):
            free = (value for value in count(1) if value not in trained.values())
            self.values = {name: value or next(free) for name, value in known.items()}
        if max(self.values.values(), default=0) > _MOST:
            raise StageworkError(
                f"data: by their names, the masks are of {len(self.values):,} structures, such as "
                f"{min(self.values)}, and the limit is {_MOST}."
            )

    def outlined_in(self, case: Case) -> np.ndarray:
        values = [self.values.get(name.lower(), 0) for name in self._outlined[case.name]]
        return np.array(values, np.uint8)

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
