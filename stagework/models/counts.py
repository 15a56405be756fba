"""A table of how often each event followed each context."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

_BASE = 128  # above any event, and any value of a context. Seven such, with the event, fit in a key


class CountTable(nn.Module):
    """Each longer context is blended with the one before it, by Witten and Bell's method.

    Only what was seen is stored, as sorted keys.
    """

    keys: Tensor
    counts: Tensor

    def __init__(self, classes: int, contexts: Sequence[Sequence[int]], caution: float) -> None:
        """A context lists columns of the cues. More `caution` trusts a rare one less."""
        super().__init__()
        self.classes, self.contexts, self.caution = classes, contexts, caution
        self.register_buffer("keys", torch.tensor([-1]))
        self.register_buffer("counts", torch.zeros(1))
        self.register_load_state_dict_pre_hook(_resize)

    def _keys(self, cues: Tensor, level: int) -> Tensor:
        key = torch.zeros_like(cues[..., 0], dtype=torch.long)
        for column in self.contexts[level]:
            key = key * _BASE + cues[..., column]
        return (key * len(self.contexts) + level) * _BASE

    def count(self, cues: Tensor, events: Tensor) -> None:
        """Add these steps."""
        new = torch.cat([self._keys(cues, level) + events for level in range(len(self.contexts))])
        self.keys, places = torch.cat([self.keys, new]).unique(return_inverse=True)
        counts = torch.cat([self.counts, torch.ones(len(new))])
        self.counts = torch.zeros(len(self.keys)).index_add_(0, places, counts)

    def forward(self, cues: Tensor) -> Tensor:
        """The probability of each event."""
        events = torch.arange(self.classes, device=cues.device)
        probabilities = torch.full(events.shape, 1 / self.classes, device=cues.device)
        for level in range(len(self.contexts)):
            sought = self._keys(cues, level)[..., None] + events
            places = torch.searchsorted(self.keys, sought).clamp(max=len(self.keys) - 1)
            seen = self.counts[places] * (self.keys[places] == sought)
            kinds = self.caution * (seen > 0).sum(-1, keepdim=True).clamp(min=1)
            probabilities = (seen + kinds * probabilities) / (seen.sum(-1, keepdim=True) + kinds)
        return probabilities


def _resize(table: CountTable, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name in ("keys", "counts"):
        if prefix + name in weights:
            setattr(table, name, getattr(table, name).new_empty(weights[prefix + name].shape))
