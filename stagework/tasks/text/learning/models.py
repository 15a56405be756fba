"""Text classifiers. Dense layers see real tokens only; padding exists just for attention and LSTMs.

A single text is compared with itself where a pair's texts are compared with each other.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from stagework.engine.layers import Dropout
from stagework.store.normaliser import Normaliser
from stagework.task import Batch
from stagework.tasks.text.settings import Model

_FARTHEST = 10  # intra-attention tells no greater distances apart


@dataclass(frozen=True)
class Side:
    """Where the tokens of a batch's first, or second, texts lie in a padded grid."""

    mask: Tensor  # (examples, longest)
    slots: Tensor  # of the real tokens in the flattened grid

    def pad(self, values: Tensor) -> Tensor:
        grid = values.new_zeros(self.mask.numel(), values.shape[1])
        return grid.index_copy_(0, self.slots, values).view(*self.mask.shape, -1)

    def unpad(self, grid: Tensor) -> Tensor:
        return grid.flatten(0, 1).index_select(0, self.slots)

    def attention(self, scores: Tensor) -> Tensor:
        """Softmax over this side's tokens, which are the last axis."""
        return scores.masked_fill(~self.mask[:, None], -torch.inf).softmax(2)

    def pool(self, grid: Tensor, with_max: bool, average: bool = False) -> Tensor:
        """`grid` must be zero at padding."""
        total = grid.sum(1) / self.mask.sum(1, keepdim=True) if average else grid.sum(1)
        if not with_max:
            return total
        return torch.cat(
            [total, grid.masked_fill(~self.mask[..., None], -torch.inf).max(1).values], 1
        )


class Sides(list[Side]):
    """A batch's one or two sides. Its tokens run through all first texts, then all second ones."""

    def __init__(self, batch: Batch) -> None:
        super().__init__(
            Side(batch[f"mask{n}"], batch[f"slots{n}"]) for n in (0, 1) if f"mask{n}" in batch
        )

    def pad(self, values: Tensor) -> list[Tensor]:
        parts = values.split([len(side.slots) for side in self])
        return [side.pad(part) for side, part in zip(self, parts, strict=True)]

    def unpad(self, grids: list[Tensor]) -> Tensor:
        return torch.cat([side.unpad(grid) for side, grid in zip(self, grids, strict=True)])

    def align(self, keys: list[Tensor], values: list[Tensor]) -> tuple[Tensor, Tensor]:
        """For each token a blend of the other text, and the first text's attention."""
        scores = keys[0] @ keys[-1].mT
        attention = self[-1].attention(scores)
        blends = [attention @ values[-1]]
        if len(self) == 2:
            blends.append(self[0].attention(scores.mT) @ values[0])
        return self.unpad(blends), attention

    def pool(self, grids: list[Tensor], with_max: bool, average: bool = False) -> Tensor:
        return torch.cat(
            [side.pool(grid, with_max, average) for side, grid in zip(self, grids, strict=True)], 1
        )


class Words(nn.Module):
    """Looks up and projects each distinct word of a batch once.

    The vectors belong to the normaliser. Tuning learns an offset for each training word.
    """

    vectors: Tensor
    offset_row: Tensor

    def __init__(self, normaliser: Normaliser, settings: Model, matches: bool) -> None:
        super().__init__()
        vectors, trained = (
            torch.tensor(normaliser.arrays[name]) for name in ("vectors", "trained")
        )
        # One scale for all, so that a learning rate suits every normalisation and width.
        scale = 6 / vectors[trained].norm(dim=1).mean()
        self.register_buffer("vectors", vectors * scale, persistent=False)
        self.offsets = None
        if settings.tune_vectors or normaliser.facts["learnt"]:
            rows = torch.zeros(len(vectors), dtype=torch.long)
            rows[trained] = torch.arange(len(trained)) + 1
            self.register_buffer("offset_row", rows, persistent=False)
            self.offsets = nn.Embedding(len(trained) + 1, vectors.shape[1], padding_idx=0)
            nn.init.zeros_(self.offsets.weight)
        self.project = nn.Linear(vectors.shape[1], settings.hidden, bias=False)
        self.match = None
        if matches and settings.enhanced and normaliser.facts["pairs"]:
            self.match = nn.Linear(3, settings.hidden)

    def forward(self, batch: Batch, sides: Sides) -> Tensor:
        fixed = vectors = self.vectors.index_select(0, batch["words"])
        if self.offsets is not None:
            vectors = fixed + self.offsets(self.offset_row.index_select(0, batch["words"]))
        tokens: Tensor = self.project(vectors).index_select(0, batch["tokens"])
        if self.match is None:
            return tokens
        return torch.add(tokens, self.match(self._likeness(fixed, batch["tokens"], sides)))

    @staticmethod
    def _likeness(vectors: Tensor, tokens: Tensor, sides: Sides) -> Tensor:
        """How near each token comes to a word of the other text, at three sharpnesses."""
        first, second = sides.pad(functional.normalize(vectors).index_select(0, tokens))
        cosines = first @ second.mT
        nearest = sides.unpad([cosines.amax(2)[..., None], cosines.amax(1)[..., None]]).clamp(0, 1)
        return torch.cat([nearest, nearest**4, nearest**32], 1)


def feed_forward(inputs: int, settings: Model, layers: int = 2) -> nn.Sequential:
    steps: list[nn.Module] = []
    for width in [inputs, *[settings.hidden] * (layers - 1)]:
        steps += [
            Dropout(settings.dropout),
            nn.Linear(width, settings.hidden),
            nn.ReLU(inplace=True),
        ]
    return nn.Sequential(*steps)


def _head(inputs: int, normaliser: Normaliser, settings: Model, layers: int) -> nn.Sequential:
    classes = len(normaliser.facts["labels"])
    return feed_forward(inputs, settings, layers).append(nn.Linear(settings.hidden, classes))


def _contrast(own: Tensor, other: Tensor, enhanced: bool) -> Tensor:
    return torch.cat([own, other, own - other, own * other] if enhanced else [own, other], 1)


def _side_count(normaliser: Normaliser) -> int:
    return 2 if normaliser.facts["pairs"] else 1


class Bag(nn.Module):
    """Each text is the pool of its words, whatever their order."""

    def __init__(self, normaliser: Normaliser, settings: Model) -> None:
        super().__init__()
        self.enhanced = settings.enhanced
        self.words = Words(normaliser, settings, matches=False)
        views = 1 if _side_count(normaliser) == 1 else 4 if settings.enhanced else 2
        self.classify = _head(
            views * (1 + settings.enhanced) * settings.hidden, normaliser, settings, 2
        )

    def forward(self, batch: Batch) -> Tensor:
        sides = Sides(batch)
        pooled = sides.pool(sides.pad(self.words(batch, sides).relu()), self.enhanced, average=True)
        if len(sides) == 2:
            first, second = pooled.chunk(2, 1)
            pooled = _contrast(first, second, self.enhanced)
        logits: Tensor = self.classify(pooled)
        return logits


class Aligner(nn.Module):
    """A model whose texts attend to each other."""

    def read(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The logits, and the attention from each first text's tokens to the second's."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        return self.read(batch)[0]


class IntraAttention(nn.Module):
    """Sets beside each token a blend of its own text, with a learnt bias for distance."""

    def __init__(self, settings: Model) -> None:
        super().__init__()
        self.keys = feed_forward(settings.hidden, settings)
        self.distance = nn.Embedding(2 * _FARTHEST + 1, 1)
        nn.init.zeros_(self.distance.weight)
        self.merge = nn.Linear(settings.hidden, settings.hidden, bias=False)

    def forward(self, tokens: Tensor, sides: Sides) -> Tensor:
        blends = []
        for side, keys, values in zip(
            sides, sides.pad(self.keys(tokens)), sides.pad(tokens), strict=True
        ):
            place = torch.arange(keys.shape[1], device=keys.device)
            bias = self.distance((place[:, None] - place).clamp(-_FARTHEST, _FARTHEST) + _FARTHEST)
            blends.append(side.attention(keys @ keys.mT + bias[..., 0]) @ values)
        return torch.add(tokens, self.merge(sides.unpad(blends)))


class Decomposable(Aligner):
    """Attend, compare, aggregate (Parikh et al., 2016)."""

    def __init__(self, normaliser: Normaliser, settings: Model, intra: bool = False) -> None:
        super().__init__()
        self.enhanced, hidden = settings.enhanced, settings.hidden
        self.words = Words(normaliser, settings, matches=True)
        self.intra = IntraAttention(settings) if intra else None
        self.attend = feed_forward(hidden, settings)
        self.compare = feed_forward((4 if self.enhanced else 2) * hidden, settings)
        self.classify = _head(
            _side_count(normaliser) * (1 + self.enhanced) * hidden, normaliser, settings, 2
        )

    def read(self, batch: Batch) -> tuple[Tensor, Tensor]:
        sides = Sides(batch)
        tokens = self.words(batch, sides)
        if self.intra is not None:
            tokens = self.intra(tokens, sides)
        aligned, attention = sides.align(sides.pad(self.attend(tokens)), sides.pad(tokens))
        compared = self.compare(_contrast(tokens, aligned, self.enhanced))
        return self.classify(sides.pool(sides.pad(compared), self.enhanced)), attention


class BothWays(nn.Module):
    """A bidirectional LSTM whose backward half starts at each text's own last token."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.forwards = nn.LSTM(width, width - width // 2, batch_first=True)
        self.backwards = nn.LSTM(width, width // 2, batch_first=True)

    def forward(self, tokens: Tensor, sides: Sides) -> Tensor:
        outputs = []
        for side, part in zip(
            sides, tokens.split([len(side.slots) for side in sides]), strict=True
        ):
            longest = side.mask.shape[1]
            text, place = side.slots // longest, side.slots % longest
            mirrored = Side(
                side.mask, text * longest + side.mask.sum(1).index_select(0, text) - 1 - place
            )
            ahead = side.unpad(self.forwards(side.pad(part))[0])
            behind = mirrored.unpad(self.backwards(mirrored.pad(part))[0])
            outputs.append(torch.cat([ahead, behind], 1))
        return torch.cat(outputs)


class Esim(Aligner):
    """Encode, align, compose and pool (Chen et al., 2017). `hidden` spans both directions."""

    def __init__(self, normaliser: Normaliser, settings: Model) -> None:
        super().__init__()
        self.enhanced, hidden = settings.enhanced, settings.hidden
        self.words = Words(normaliser, settings, matches=True)
        self.dropout = Dropout(settings.dropout)
        self.encode = BothWays(hidden)
        self.compare = feed_forward(4 * hidden, settings, layers=1)
        self.compose = BothWays(hidden)
        self.classify = _head(_side_count(normaliser) * 2 * hidden, normaliser, settings, 1)

    def read(self, batch: Batch) -> tuple[Tensor, Tensor]:
        sides = Sides(batch)
        words = self.dropout(self.words(batch, sides))
        tokens = self.encode(words, sides)
        if self.enhanced:
            tokens = tokens + words
        grids = sides.pad(tokens)
        aligned, attention = sides.align(grids, grids)
        compared = self.compare(_contrast(tokens, aligned, enhanced=True))
        composed = self.compose(self.dropout(compared), sides)
        if self.enhanced:
            composed = composed + compared
        return self.classify(
            sides.pool(sides.pad(composed), with_max=True, average=True)
        ), attention
