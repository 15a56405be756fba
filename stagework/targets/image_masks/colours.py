"""The baseline of photos' masks: naive Bayes on each pixel's colour and its place."""

import numpy as np
import torch
from torch import Tensor

from stagework.store.columns import Table
from stagework.store.masks import VOID_CLASS
from stagework.targets.position_target import CountedBaseline
from stagework.task import Batch

_LEVELS, _CELLS = 16, 12  # of each channel, and along each side
_MOST_TILES = 200


def _colours(pixels: Tensor) -> Tensor:
    red, green, blue = (pixels.long() * _LEVELS // 256).unbind(-1)
    return (red * _LEVELS + green) * _LEVELS + blue


def _places(height: int, width: int) -> Tensor:
    down, across = (torch.arange(side) * _CELLS // side for side in (height, width))
    return down[:, None] * _CELLS + across


class ColourBayes(CountedBaseline):
    by_colour: Tensor
    by_place: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("by_colour", torch.zeros(_LEVELS**3, classes))
        self.register_buffer("by_place", torch.zeros(_CELLS**2, classes))

    def fit(self, train: Table) -> None:
        rows = np.arange(len(train))[:: -(-len(train) // _MOST_TILES)]
        colours, places = (torch.ones_like(own).double() for own in (self.by_colour, self.by_place))
        for _, block in train.select("pixels", "mask").blocks(rows):
            mask = torch.tensor(block["mask"]).long()
            is_known, classes = mask != VOID_CLASS, colours.shape[1]
            bins = _colours(torch.tensor(block["pixels"])), _places(*mask.shape[1:])
            for counts, own in zip((colours, places), bins, strict=True):
                pairs = (own * classes + mask)[is_known]
                counts += pairs.bincount(minlength=counts.numel()).view_as(counts)
        self.by_colour = (colours / colours.sum(0)).log().float()
        self.by_place = places.log().float()

    def forward(self, batch: Batch) -> Tensor:
        pixels = (255 * batch["images"]).round().movedim(1, 3)
        places = _places(*pixels.shape[1:3]).to(pixels.device)
        return (self.by_colour[_colours(pixels)] + self.by_place[places]).movedim(3, 1).contiguous()
