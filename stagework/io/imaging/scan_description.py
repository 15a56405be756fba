"""The `dataset.json` of the Decathlon and of nnU-Net."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from stagework.core.files import read_json
from stagework.io.sources.files import Source
from stagework.io.sources.skips import Skips

DESCRIPTION = "dataset.json"


@dataclass(frozen=True)
class Description:
    """Names by their numbers, which are texts."""

    structures: dict[str, str] = field(default_factory=dict)
    channels: dict[str, str] = field(default_factory=dict)

    def channel_names(self, numbers: Sequence[str]) -> list[str]:
        """For the words that tell the channels' files apart, such as `0001`."""
        return [self.channels.get(own.lstrip("0") or "0", own) for own in numbers]

    def ct_channels(self, numbers: Sequence[str]) -> dict[int, bool]:
        """Whether each channel that it names is CT."""
        names = enumerate(zip(numbers, self.channel_names(numbers), strict=True))
        return {place: name.lower() == "ct" for place, (own, name) in names if name != own}


def read_description(source: Source, skips: Skips) -> Description | None:
    found = None
    for file in source.files:
        if file.path.name == DESCRIPTION:
            skips.used(file.name)
            content = read_json(file.path)
            content = content if isinstance(content, dict) else {}
            channels = content.get("channel_names") or content.get("modality")
            found = Description(_by_number(content.get("labels")), _by_number(channels))
    return found


def _by_number(names: Any) -> dict[str, str]:
    """The number may be the key or the value."""
    pairs = (map(str, pair) for pair in names.items()) if isinstance(names, dict) else ()
    return dict((a, b) if a.isdecimal() else (b, a) for a, b in pairs)
