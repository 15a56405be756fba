"""Comparing the tokens of a pair's two texts."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from stagework.models.layers import contrast
from stagework.models.pretrained.encoder import PairTokens

_HIDDEN = 256


class Alignment(nn.Module):
    """Each token attends to the other text, and is compared with what it finds (Parikh et al.).

    An encoder of sentences takes thousands of examples to learn that by itself. The last layer
    starts at zero, so at first this adds nothing to the probe's logits.
    """

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.log_sharpness = nn.Parameter(torch.tensor(2.3))
        self.compare = nn.Linear(4 * width, _HIDDEN)
        self.match = nn.Linear(3, _HIDDEN, bias=False)
        self.combine = nn.Linear(4 * _HIDDEN, _HIDDEN)
        self.classify = nn.Linear(_HIDDEN, outputs, bias=False)
        nn.init.zeros_(self.classify.weight)

    def forward(self, tokens: PairTokens) -> Tensor:
        first, second = tokens.first[..., None], tokens.second[..., None]
        is_across = (first & second.mT) | (second & first.mT)
        states = functional.layer_norm(tokens.states, tokens.states.shape[2:])
        scores = (states / states.shape[2]) @ states.mT * self.log_sharpness.exp()
        found = (scores.masked_fill(~is_across, -1e4).softmax(2) @ states).to(states.dtype)
        both = contrast(states.flatten(0, 1), found.flatten(0, 1), enhanced=True)

        # How near the word itself is to one of the other text, which the states blur.
        words = functional.normalize(tokens.words, dim=2)
        nearest = (words @ words.mT * is_across).amax(2, keepdim=True).clamp(0, 1)
        likeness = 3 * self.match(torch.cat([nearest, nearest**4, nearest**32], 2))

        compared = (self.compare(both).view_as(likeness) + likeness).relu()
        pooled = []
        for mask in (first, second):
            own = compared * mask
            pooled += [own.sum(1) / mask.sum(1).clamp(min=1), own.amax(1)]
        return self.classify(self.combine(torch.cat(pooled, 1)).relu())
