"""The baseline of spans: a dictionary of those in the training split."""

from collections import Counter, defaultdict

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from stagework.store.columns import Table
from stagework.targets.position_target import CountedBaseline
from stagework.targets.spans.tags import spans_of
from stagework.task import Batch

_SURE = 10.0  # the logit of its tag


class Dictionary(CountedBaseline):
    """Takes the longest training span that starts at each word, with its commonest kind."""

    def __init__(self, tags: int) -> None:
        super().__init__()
        self._tags, self._longest = tags, dict[int, int]()
        self._kinds = defaultdict[tuple[int, ...], Counter[int]](Counter)

    def fit(self, train: Table) -> None:
        for tags, hashes in zip(train["tags"], train["hashes"], strict=True):
            numbers = np.arange(len(tags))[:, None] + [0, 1]
            for start, end, kind in spans_of(tags, numbers).tolist():
                self._kinds[words := tuple(hashes[start:end, 0].tolist())][kind] += 1
                self._longest[words[0]] = max(self._longest.get(words[0], 0), len(words))

    def forward(self, batch: Batch) -> Tensor:
        tags = np.zeros(batch["words"].shape, np.int64)
        for own, hashes, is_word in zip(tags, batch["hashes"], batch["words"], strict=True):
            words = hashes[is_word, 0].tolist()
            for start, word in enumerate(words):
                last = start if own[start] else min(start + self._longest.get(word, 0), len(words))
                for end in range(last, start, -1):
                    if kinds := self._kinds.get(tuple(words[start:end])):
                        own[start:end] = 2 * kinds.most_common(1)[0][0] + 2
                        own[start] -= 1
                        break
        marks = functional.one_hot(torch.from_numpy(tags), self._tags)
        return _SURE * marks.mT.to(batch["words"].device)
