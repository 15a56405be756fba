"""The layers through which every arranger reads a frame."""

from typing import Protocol

import torch
from torch import Tensor, nn

from stagework.models.layers import Dropout
from stagework.store.normaliser import Normaliser
from stagework.store.piano_columns import LOUDNESS, TEXTURES
from stagework.task import Batch

Outputs = dict[str, Tensor]  # `logits`, and from a NADE in training also `hidden`


class Sizes(Protocol):
    """What the arrangers need of `tasks.orchestration.model`."""

    hidden: int | None
    dropout: float
    temporal_order: int
    duration: bool
    num_ordering: int
    instruments: bool
    context: bool


class Piano(nn.Module):
    """Embeds the normalised piano frame, and its duration if that is an input."""

    shift: Tensor
    matrix: Tensor

    def __init__(self, normaliser: Normaliser, settings: Sizes, hidden: int) -> None:
        super().__init__()
        for name in ("shift", "matrix"):
            self.register_buffer(name, torch.tensor(normaliser.arrays[name]), persistent=False)
        self.with_duration = settings.duration
        self.embed = nn.Linear(self.matrix.shape[1] + settings.duration, hidden)

    def forward(self, batch: Batch) -> Tensor:
        frame = (batch["piano"] - self.shift) @ self.matrix
        if self.with_duration:
            frame = torch.cat([frame, batch["duration"].log()[:, None]], 1)
        embedded: Tensor = self.embed(frame)
        return embedded


class Setting(nn.Module):
    """Embeds what else is known of a frame: who plays, the texture, and whose the past is."""

    def __init__(self, normaliser: Normaliser, settings: Sizes, hidden: int) -> None:
        super().__init__()
        widths = {
            "instruments": len(normaliser.facts["instruments"]) * settings.instruments,
            "texture": TEXTURES * settings.context,
        }
        self.names = [name for name, width in widths.items() if width]
        self.embed = nn.Sequential(
            nn.Linear(sum(widths.values()) + 1, hidden),
            nn.ReLU(),
            Dropout(settings.dropout),
            nn.Linear(hidden, hidden),
        )
        if settings.context:  # so that a model that has seen no dynamics ignores them
            self.embed[0].weight.data[:, widths["instruments"] :][:, LOUDNESS] = 0  # type: ignore[index]

    def forward(self, batch: Batch) -> Tensor:
        is_own = batch.get("is_own", torch.zeros_like(batch["duration"]))[:, None]
        known = torch.cat([*(batch[name].float() for name in self.names), 4 * is_own], 1)
        embedded: Tensor = self.embed(known)
        return embedded


def setting_if_wanted(normaliser: Normaliser, settings: Sizes, hidden: int) -> Setting | None:
    is_wanted = settings.instruments or settings.context
    return Setting(normaliser, settings, hidden) if is_wanted else None
