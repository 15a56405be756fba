"""Convert between packed tokens and the padded grids that attention needs."""

import torch
from torch import Tensor

from stagework.task import Batch


class TokenLayout:
    """The layout of a batch's first texts, or of its second texts, in a padded grid."""

    def __init__(self, mask: Tensor, slots: Tensor) -> None:
        self.mask = mask  # (examples, longest)
        self.slots = slots  # of the real tokens in the flattened grid
        self.size = slots.shape[0]
        self.sources = mask.flatten().cumsum(0) - 1  # the token in each place of that grid
        self.texts = slots // mask.shape[1]  # of each token

    def pad(self, values: Tensor) -> Tensor:
        """Arrange tokens as (texts, longest, features). Padding repeats a token, so mask it."""
        grid = values.index_select(0, self.sources)
        return grid.view(*self.mask.shape, values.shape[1:].numel())

    def unpad(self, grid: Tensor) -> Tensor:
        return grid.flatten(0, 1).index_select(0, self.slots)

    def mirror(self, values: Tensor) -> Tensor:
        """Reverse the order of each text's tokens."""
        first = self.texts * self.mask.shape[1]
        last = first + self.mask.sum(1).index_select(0, self.texts) - 1
        opposite = self.sources.index_select(0, first + last - self.slots)
        return values.index_select(0, opposite)

    def attention(self, scores: Tensor) -> Tensor:
        """Softmax over this side's tokens, which are the last axis."""
        return scores.masked_fill(~self.mask[:, None], -torch.inf).softmax(2)

    def _sum_and_max(self, values: Tensor) -> tuple[Tensor, Tensor]:
        grid = self.pad(values)  # which repeats a real token, so the maximum needs no mask
        return (grid * self.mask[..., None]).sum(1), grid.amax(1)

    def pool(self, values: Tensor, with_max: bool, average: bool) -> Tensor:
        total, greatest = self._sum_and_max(values)
        if average:
            total = total / self.mask.sum(1, keepdim=True)
        return torch.cat([total, greatest] if with_max else [total], 1)


class PaddedLayout(TokenLayout):
    """Keeps the padding among the tokens, so that an accelerator meets only a few shapes."""

    def __init__(self, mask: Tensor) -> None:
        self.mask, self.size = mask, mask.numel()

    def pad(self, values: Tensor) -> Tensor:
        return values.view(*self.mask.shape, -1)

    def unpad(self, grid: Tensor) -> Tensor:
        return grid.flatten(0, 1)

    def mirror(self, values: Tensor) -> Tensor:
        places = torch.arange(self.size, device=values.device).view_as(self.mask)
        ends = 2 * places[:, :1] + self.mask.sum(1, keepdim=True) - 1
        opposite = torch.where(self.mask, ends - places, places).flatten()
        return values.index_select(0, opposite)

    def _sum_and_max(self, values: Tensor) -> tuple[Tensor, Tensor]:
        grid, real = self.pad(values), self.mask[..., None]
        return (grid * real).sum(1), grid.where(real, -torch.inf).amax(1)


class Sides(list[TokenLayout]):
    """One `TokenLayout` for single texts, or two for pairs. The first texts' tokens come first."""

    def __init__(self, batch: Batch) -> None:
        masks = {n: batch[f"mask{n}"] for n in (0, 1) if f"mask{n}" in batch}
        super().__init__(
            TokenLayout(mask, batch[f"slots{n}"]) if "slots0" in batch else PaddedLayout(mask)
            for n, mask in masks.items()
        )

    def split(self, values: Tensor) -> list[tuple[TokenLayout, Tensor]]:
        return list(zip(self, values.split([side.size for side in self]), strict=True))

    def pad(self, values: Tensor) -> list[Tensor]:
        return [side.pad(part) for side, part in self.split(values)]

    def unpad(self, grids: list[Tensor]) -> Tensor:
        return torch.cat([side.unpad(grid) for side, grid in zip(self, grids, strict=True)])

    def align(self, keys: list[Tensor], values: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return what each token attends to in the other text, and the first text's weights."""
        scores = keys[0] @ keys[-1].mT
        attention = self[-1].attention(scores)
        blends = [attention @ values[-1]]
        if len(self) == 2:
            blends.append(self[0].attention(scores.mT) @ values[0])
        return self.unpad(blends), attention

    def pool(self, values: Tensor, with_max: bool, average: bool = False) -> Tensor:
        return torch.cat(
            [side.pool(part, with_max, average) for side, part in self.split(values)], 1
        )
