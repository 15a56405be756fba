"""A U-Net on a tile's pixels, alone or as the decoder of a pretrained encoder."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from stagework.config.encoder import ENCODER_MODELS
from stagework.devices.precision import in_fp32
from stagework.layers.common import Dropout, Residual, convolution
from stagework.pretrained.model import WithEncoder
from stagework.task import Batch

if TYPE_CHECKING:
    from stagework.supervised.learner import SupervisedLearner

_COARSE = 2  # the level whose features also give logits, since the finest has few channels


def _doubled(features: Tensor, times: int = 2) -> Tensor:
    return functional.interpolate(features, scale_factor=times, mode="bilinear")


class UNet(nn.Module):
    """Its first level has half the size, and answers for two by two pixels at each place."""

    def __init__(self, learner: "SupervisedLearner[Any]", levels: int = 5) -> None:
        super().__init__()
        settings = learner.settings.model
        block = partial(convolution, 2, norm=settings.norm)
        widths = [max(settings.width * n // 2, 1) for n in (1, 2, 4, 6, 8)[:levels]]
        self.deepest = widths[-1]
        self.down = nn.ModuleList([block(3, widths[0], stride=2)])
        self.down += [
            nn.Sequential(block(narrow, wide, stride=2), Residual(block(wide, wide)))
            for narrow, wide in pairwise(widths)
        ]
        self.middle = Residual(block(widths[-1], widths[-1]))
        self.narrow = nn.ModuleList(nn.Conv2d(wide, narrow, 1) for narrow, wide in pairwise(widths))
        self.up = nn.ModuleList(Residual(block(width, width)) for width in widths[:-1])
        self.coarse = learner.target.head(widths[_COARSE])
        self.fine = nn.Conv2d(widths[0], 4 * len(learner.labels), 1, bias=False)
        nn.init.zeros_(self.fine.weight)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, batch: Batch, context: Tensor | None = None) -> Tensor:
        """`context` is added to the deepest features."""
        skips = [(4 * batch["images"] - 2).contiguous(memory_format=torch.channels_last)]
        for level in self.down:
            skips.append(level(skips[-1]))
        features = self.middle(skips.pop() if context is None else skips.pop() + context)
        for number in reversed(range(len(self.up))):
            features = self.up[number](_doubled(self.narrow[number](features)) + skips.pop())
            if number == _COARSE:
                coarse = _doubled(self.coarse(features), 2 << _COARSE)
        return (functional.pixel_shuffle(self.fine(features), 2) + coarse).contiguous()


class EncoderUNet(WithEncoder):
    """The encoder says what is in the whole photo, and the tile's pixels say exactly where."""

    def __init__(self, name: str, learner: "SupervisedLearner[Any]") -> None:
        super().__init__(name, learner)
        self._grid, self._width = learner.encoder["grid"], learner.encoder["width"]
        self.unet = UNet(learner, levels=4)
        self.dropout = Dropout(learner.settings.model.dropout)
        self.project = nn.Linear(self._width, self.unet.deepest)

    def head_rates(self) -> dict[str, float]:
        names = () if self.is_frozen else ("unet.", "project.")
        return dict.fromkeys(names, self._settings.train.head_lr)

    def forward(self, batch: Batch) -> Tensor:
        embedding = batch["embedding"].float() if self.encoder is None else self.encoder(batch)[0]
        shape = [side >> len(self.unet.down) for side in batch["images"].shape[2:]]
        with in_fp32(embedding.device):
            weights = _bilinear_weights(batch["frame"], shape, self._grid)
        patches = weights @ embedding.unflatten(1, (-1, self._width))
        return self.unet(batch, self.project(self.dropout(patches)).mT.unflatten(2, shape))


def _bilinear_weights(frame: Tensor, shape: list[int], grid: list[int]) -> Tensor:
    """Weigh the photo's patches for each cell of a tile. `grid_sample`'s gradient is not exact."""
    centres = ((torch.arange(side, device=frame.device) + 0.5) / side - 0.5 for side in shape)
    cells = torch.stack(torch.meshgrid(*centres, indexing="ij")).flatten(1)
    places = frame[..., :2] @ cells + frame[..., 2:]
    down, across = (
        (1 - ((own * side - 0.5).clamp(0, side - 1)[..., None] - torch.arange(side).to(own)).abs())
        for own, side in zip(places.unbind(1), grid, strict=True)
    )
    return (down.relu()[..., None] * across.relu()[..., None, :]).flatten(2)


MODELS: dict[str, Callable[["SupervisedLearner[Any]"], nn.Module]] = {
    "unet": UNet,
    **{name: partial(EncoderUNet, name) for name in ENCODER_MODELS},
}
