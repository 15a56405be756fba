"""The arrangers' input layers, and the dense arrangers: an MLP, a GRU and a NADE."""

import torch
from torch import Tensor, nn

from stagework.layers.common import Dropout
from stagework.music.orchestration.data_settings import LOUDNESS, TEXTURES
from stagework.music.orchestration.settings import Model
from stagework.music.orchestration.state import OrchestrationState
from stagework.task import Batch

Outputs = dict[str, Tensor]  # `logits`, and from a NADE in training also `hidden`


class Piano(nn.Module):
    """Embeds the normalised piano frame, and its duration if that is an input."""

    shift: Tensor
    matrix: Tensor

    def __init__(self, fitted: OrchestrationState, settings: Model, hidden: int) -> None:
        super().__init__()
        self.register_buffer("shift", torch.tensor(fitted.shift), persistent=False)
        self.register_buffer("matrix", torch.tensor(fitted.matrix), persistent=False)
        self.with_duration = settings.duration
        self.embed = nn.Linear(self.matrix.shape[1] + settings.duration, hidden)

    def forward(self, batch: Batch) -> Tensor:
        frame = (batch["piano"] - self.shift) @ self.matrix
        if self.with_duration:
            frame = torch.cat([frame, batch["duration"].log()[:, None]], 1)
        embedded: Tensor = self.embed(frame)
        return embedded


class Setting(nn.Module):
    """Embeds a frame's context: who plays, the texture, and whether the past is predicted."""

    def __init__(self, fitted: OrchestrationState, settings: Model, hidden: int) -> None:
        super().__init__()
        widths = {
            "instruments": len(fitted.instruments) * settings.instruments,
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


def setting_if_wanted(fitted: OrchestrationState, settings: Model, hidden: int) -> Setting | None:
    is_wanted = settings.instruments or settings.context
    return Setting(fitted, settings, hidden) if is_wanted else None


class Links(nn.Module):
    """A bias for each unit, plus direct links from its piano key and its previous value."""

    pitch: Tensor

    def __init__(self, fitted: OrchestrationState) -> None:
        super().__init__()
        self.register_buffer("pitch", torch.tensor(fitted.units[:, 1]), persistent=False)
        self.bias, self.piano, self.last = (
            nn.Parameter(torch.full(self.pitch.shape, v)) for v in (-1.0, 0.75, 0.25)
        )

    def forward(self, batch: Batch) -> Tensor:
        on_piano = batch["piano"].index_select(1, self.pitch)
        # These logits must grow large, and the factor gets them there in fewer steps.
        linked: Tensor = 8 * (self.bias + self.piano * on_piano + self.last * batch["past"][:, -1])
        return linked


class Mlp(nn.Module):
    """Reads the past frames concatenated."""

    def __init__(self, fitted: OrchestrationState, settings: Model) -> None:
        super().__init__()
        self.units, self.hidden = len(fitted.units), settings.hidden or 256
        self.piano = Piano(fitted, settings, self.hidden)
        self.past = self.past_reader(settings)
        self.mix = nn.Sequential(
            nn.ReLU(),
            Dropout(settings.dropout),
            nn.Linear(2 * self.hidden, self.hidden),
            nn.ReLU(),
            Dropout(settings.dropout),
        )
        self.output = nn.Linear(self.hidden, self.units, bias=False)
        self.links = Links(fitted)
        self.setting = setting_if_wanted(fitted, settings, self.hidden)

    def past_reader(self, settings: Model) -> nn.Module:
        return nn.Sequential(
            nn.Flatten(), nn.Linear((settings.temporal_order - 1) * self.units, self.hidden)
        )

    def context(self, batch: Batch) -> Tensor:
        piano = self.piano(batch) + self.setting(batch) if self.setting else self.piano(batch)
        context: Tensor = self.mix(torch.cat([piano, self.past(batch["past"])], 1))
        return context

    def forward(self, batch: Batch) -> Outputs:
        return {"logits": self.output(self.context(batch)) + self.links(batch)}


class LastState(nn.GRU):
    def forward(self, frames: Tensor) -> Tensor:  # type: ignore[override]
        state: Tensor = super().forward(frames)[1][-1]
        return state


class Recurrent(Mlp):
    """Reads the past frames with a GRU."""

    def past_reader(self, settings: Model) -> nn.Module:
        return LastState(self.units, self.hidden, batch_first=True)


class Nade(Mlp):
    """An orderless NADE: each unit also depends on the units of its frame that are known so far."""

    def __init__(self, fitted: OrchestrationState, settings: Model) -> None:
        super().__init__(fitted, settings)
        self.orderings, width = settings.num_ordering, self.hidden // 2
        self.start = nn.Linear(self.hidden, width)
        self.value, self.mask, self.correction = (
            nn.Parameter(scale * torch.randn(self.units, width)) for scale in (0.3, 0.01, 0.05)
        )

    def forward(self, batch: Batch) -> Outputs:
        context = self.context(batch)
        base, state = self.output(context) + self.links(batch), self.start(context)
        if not self.training:
            return {"logits": self.sample(base, state).logit(1e-7)}
        revealed = batch["revealed"]
        return {
            "logits": self.given(base, state, batch["target"], revealed),
            "hidden": 1 - revealed,
        }

    def given(self, base: Tensor, state: Tensor, values: Tensor, revealed: Tensor) -> Tensor:
        state = state + (values * revealed) @ self.value + revealed @ self.mask
        return base + state.relu() @ self.correction.T

    def sample(self, base: Tensor, state: Tensor) -> Tensor:
        """Sample the units one at a time, and average their probabilities over random orders.

        All frames and all orders are computed in parallel.
        """
        order = torch.rand(self.orderings, self.units, device=base.device).argsort(1).T
        bases = base.T[order][..., None]  # (turn, ordering, frame, 1)
        thresholds = torch.rand_like(bases).logit_()
        state = state.expand(self.orderings, -1, -1).clone()
        logits = []
        weights = (
            self.correction[order][..., None],
            self.value[order][:, :, None],
            self.mask[order][:, :, None],
        )
        for bias, threshold, correction, value, mask in zip(
            bases, thresholds, *weights, strict=True
        ):
            logits.append(torch.baddbmm(bias, state.relu(), correction))
            state.add_(torch.where(logits[-1] > threshold, value, 0).add_(mask))
        by_turn = torch.stack(logits)[..., 0].sigmoid()
        return by_turn.gather(0, order.argsort(0)[..., None].expand_as(by_turn)).mean(1).T
