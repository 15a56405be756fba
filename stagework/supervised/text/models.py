"""Text classifiers. On a CPU dense layers see real tokens only, and attention and LSTMs pad them.

A single text is compared with itself where a pair's texts are compared with each other.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stagework.inputs.text.input import TextInput
from stagework.layers.common import Dropout, contrast
from stagework.layers.sequences import Sides
from stagework.pretrained.model import MODELS_ON_ENCODER
from stagework.supervised.text.settings import Model
from stagework.targets.target import Head
from stagework.task import Batch

if TYPE_CHECKING:
    from stagework.supervised.text.learner import Learner

_FARTHEST = 10  # intra-attention tells no greater distances apart


def _scaled_vectors(text: TextInput) -> Tensor:
    """Scale the vectors to a mean length of 6, so that one learning rate suits any table."""
    vectors, trained = (torch.tensor(text.arrays[name]) for name in ("vectors", "trained"))
    return vectors * (6 / vectors[trained].norm(dim=1).mean())


def moved_offsets(earlier: TextInput, present: TextInput) -> tuple[np.ndarray, Tensor]:
    """Return each word's earlier row of `Words.offsets`, and the change that keeps its vector."""

    def rows(text: TextInput) -> dict[object, int]:
        words, trained = text.state.words, text.arrays["trained"].tolist()
        names = (words[row] if row < len(words) else row - len(words) for row in trained)
        return {name: place for place, name in enumerate([None, *names])}

    def fixed(text: TextInput) -> Tensor:
        return functional.pad(_scaled_vectors(text)[text.arrays["trained"]], (0, 0, 1, 0))

    before = rows(earlier)
    sources = np.array([before.get(name, -1) for name in rows(present)])
    return sources, fixed(earlier)[sources] - fixed(present)


class Words(nn.Module):
    """Looks up and projects each distinct word of a batch once.

    The vectors belong to the normaliser. Tuning learns an offset for each training word.
    """

    vectors: Tensor
    offset_row: Tensor

    def __init__(self, text: TextInput, settings: Model, matches: bool) -> None:
        super().__init__()
        vectors, trained = _scaled_vectors(text), torch.tensor(text.arrays["trained"])
        self.register_buffer("vectors", vectors, persistent=False)
        self.offsets = None
        if settings.tune_vectors or text.state.learnt:
            rows = torch.zeros(len(vectors), dtype=torch.long)
            rows[trained] = torch.arange(len(trained)) + 1
            self.register_buffer("offset_row", rows, persistent=False)
            self.offsets = nn.Embedding(len(trained) + 1, vectors.shape[1], padding_idx=0)
            nn.init.zeros_(self.offsets.weight)
        self.project = nn.Linear(vectors.shape[1], settings.hidden, bias=False)
        self.match = None
        if matches and settings.enhanced and text.state.pairs:
            self.match = nn.Linear(3, settings.hidden)

    def forward(self, batch: Batch, sides: Sides) -> Tensor:
        fixed = vectors = self.vectors.index_select(0, batch["words"])
        if self.offsets is not None:
            vectors = fixed + self.offsets(self.offset_row.index_select(0, batch["words"]))
        tokens: Tensor = self.project(vectors)
        if "tokens" in batch:
            tokens = tokens.index_select(0, batch["tokens"])
        if self.match is None:
            return tokens
        return torch.add(tokens, self.match(self._likeness(fixed, batch.get("tokens"), sides)))

    @staticmethod
    def _likeness(vectors: Tensor, tokens: Tensor | None, sides: Sides) -> Tensor:
        """Return each token's highest cosine to the other text, at the powers 1, 4 and 32."""
        directions = functional.normalize(vectors)
        first, second = (
            sides.pad(directions)
            if tokens is None
            else [functional.embedding(grid[..., 0], directions) for grid in sides.pad(tokens)]
        )
        cosines = first @ second.mT
        nearest = sides.unpad([cosines.amax(2)[..., None], cosines.amax(1)[..., None]]).clamp(0, 1)
        return torch.cat([nearest, nearest**4, nearest**32], 1)


def feed_forward(
    inputs: int, settings: Model, layers: int = 2, overwrites: bool = False
) -> nn.Sequential:
    """Stack dense layers. With `overwrites`, dropout changes the input in place."""
    steps: list[nn.Module] = []
    for width in [inputs, *[settings.hidden] * (layers - 1)]:
        steps += [
            Dropout(settings.dropout, inplace=overwrites and not steps),
            nn.Linear(width, settings.hidden),
            nn.ReLU(inplace=True),
        ]
    return nn.Sequential(*steps)


def _classifier(inputs: int, settings: Model, head: Head, layers: int) -> nn.Sequential:
    return feed_forward(inputs, settings, layers).append(head(settings.hidden))


def _side_count(text: TextInput) -> int:
    return 2 if text.state.pairs else 1


class Bag(nn.Module):
    """Each text is the pool of its words, whatever their order."""

    def __init__(self, text: TextInput, settings: Model, head: Head) -> None:
        super().__init__()
        self.enhanced = settings.enhanced
        self.words = Words(text, settings, matches=False)
        views = 1 if _side_count(text) == 1 else 4 if settings.enhanced else 2
        self.classify = _classifier(
            views * (1 + settings.enhanced) * settings.hidden, settings, head, 2
        )

    def forward(self, batch: Batch) -> Tensor:
        sides = Sides(batch)
        pooled = sides.pool(self.words(batch, sides).relu(), self.enhanced, average=True)
        if len(sides) == 2:
            first, second = pooled.chunk(2, 1)
            pooled = contrast(first, second, self.enhanced)
        logits: Tensor = self.classify(pooled)
        return logits


class Aligner(nn.Module):
    """A model whose texts attend to each other."""

    def read(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the logits, and the attention from the first text's tokens to the second's."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        return self.read(batch)[0]


class IntraAttention(nn.Module):
    """Self-attention within each text, with a learnt bias for distance.

    It starts by looking at a word's neighbours, and by adding nothing.
    """

    def __init__(self, settings: Model) -> None:
        super().__init__()
        self.keys = feed_forward(settings.hidden, settings)
        self.distance = nn.Embedding(2 * _FARTHEST + 1, 1)
        self.merge = nn.Linear(settings.hidden, settings.hidden, bias=False)
        self.scale = settings.hidden**-0.5 if settings.scaled_intra else 1
        nn.init.zeros_(self.merge.weight)
        with torch.no_grad():
            self.distance.weight[:, 0] = -torch.arange(-_FARTHEST, _FARTHEST + 1).abs()
            self.distance.weight[_FARTHEST] = -4  # a word learns nothing from itself

    def forward(self, tokens: Tensor, sides: Sides) -> Tensor:
        blends = []
        for side, keys, values in zip(
            sides, sides.pad(self.keys(tokens)), sides.pad(tokens), strict=True
        ):
            place = torch.arange(keys.shape[1], device=keys.device)
            bias = self.distance((place[:, None] - place).clamp(-_FARTHEST, _FARTHEST) + _FARTHEST)
            blends.append(side.attention(keys @ keys.mT * self.scale + bias[..., 0]) @ values)
        return torch.add(tokens, self.merge(sides.unpad(blends)))


class Decomposable(Aligner):
    """Attend, compare, aggregate (Parikh et al., 2016)."""

    def __init__(self, text: TextInput, settings: Model, head: Head, intra: bool = False) -> None:
        super().__init__()
        self.enhanced, hidden = settings.enhanced, settings.hidden
        self.words = Words(text, settings, matches=True)
        self.intra = IntraAttention(settings) if intra else None
        self.attend = feed_forward(hidden, settings)
        self.compare = feed_forward((4 if self.enhanced else 2) * hidden, settings, overwrites=True)
        self.classify = _classifier(
            _side_count(text) * (1 + self.enhanced) * hidden, settings, head, 2
        )

    def read(self, batch: Batch) -> tuple[Tensor, Tensor]:
        sides = Sides(batch)
        tokens = self.words(batch, sides)
        if self.intra is not None:
            tokens = self.intra(tokens, sides)
        aligned, attention = sides.align(sides.pad(self.attend(tokens)), sides.pad(tokens))
        compared = self.compare(contrast(tokens, aligned, self.enhanced))
        return self.classify(sides.pool(compared, self.enhanced)), attention


class BothWays(nn.Module):
    """A bidirectional LSTM whose backward half starts at each text's own last token."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.forwards = nn.LSTM(width, width - width // 2, batch_first=True)
        self.backwards = nn.LSTM(width, width // 2, batch_first=True)

    def forward(self, tokens: Tensor, sides: Sides) -> Tensor:
        outputs = []
        for side, part in sides.split(tokens):
            ahead = side.unpad(self.forwards(side.pad(part))[0])
            behind = side.mirror(side.unpad(self.backwards(side.pad(side.mirror(part)))[0]))
            outputs.append(torch.cat([ahead, behind], 1))
        return torch.cat(outputs)


class Esim(Aligner):
    """Encode, align, compose and pool (Chen et al., 2017). `hidden` spans both directions."""

    def __init__(self, text: TextInput, settings: Model, head: Head) -> None:
        super().__init__()
        self.enhanced, hidden = settings.enhanced, settings.hidden
        self.words = Words(text, settings, matches=True)
        self.dropout = Dropout(settings.dropout)
        self.encode = BothWays(hidden)
        self.compare = feed_forward(4 * hidden, settings, layers=1, overwrites=True)
        self.compose = BothWays(hidden)
        self.classify = _classifier(_side_count(text) * 2 * hidden, settings, head, 1)

    def read(self, batch: Batch) -> tuple[Tensor, Tensor]:
        sides = Sides(batch)
        words = self.dropout(self.words(batch, sides))
        tokens = self.encode(words, sides)
        if self.enhanced:
            tokens = tokens + words
        grids = sides.pad(tokens)
        aligned, attention = sides.align(grids, grids)
        compared = self.compare(contrast(tokens, aligned, enhanced=True))
        composed = self.compose(self.dropout(compared), sides)
        if self.enhanced:
            composed = composed + compared
        return self.classify(sides.pool(composed, with_max=True, average=True)), attention


class Ensemble(Aligner):
    """ESIM and decomposable attention, trained side by side with a loss each, then averaged."""

    def __init__(self, text: TextInput, settings: Model, head: Head) -> None:
        super().__init__()
        self.members = nn.ModuleList(
            [Esim(text, settings, head), Decomposable(text, settings, head)]
        )

    def read(self, batch: Batch) -> tuple[Tensor, Tensor]:
        readings = [member.read(batch) for member in self.members if isinstance(member, Aligner)]
        logits = torch.stack([logits for logits, _ in readings], 2)
        return logits if self.training else logits.mean(2), readings[0][1]


READ_GRIDS = (Bag, Decomposable, Esim, Ensemble)  # a project's own model expects real tokens


def _network(kind: Callable[..., nn.Module], **options: Any) -> Callable[["Learner"], nn.Module]:
    return lambda learner: kind(
        learner.text, learner.settings.model, learner.target.head, **options
    )


MODELS: dict[str, Callable[["Learner"], nn.Module]] = {
    "decomposable": _network(Decomposable),
    "decomposable_intra": _network(Decomposable, intra=True),
    "esim": _network(Esim),
    "ensemble": _network(Ensemble),
    "bag": _network(Bag),
    "majority": lambda learner: learner.target.prior("embedding" if learner.encoder else "mask0"),
    **MODELS_ON_ENCODER,
}
