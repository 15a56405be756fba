"""Models that give logits for each next event, and can carry their state from step to step."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stagework.layers.common import Dropout
from stagework.music.melody.events import CLASSES, CUES
from stagework.music.melody.settings import Model
from stagework.store.columns import Table
from stagework.task import Batch

_BASE = 128  # above any event, and any value of a context. Seven such, with the event, fit in a key
State = list[Tensor]  # each with a leading axis of melodies; empty at the start
_LOOKBACK = ("previous", "event_1", "event_2", "repeat_1", "repeat_2", "place")
_COUNTED = ("event_longest", "run_longest", "pitch", "place", "previous", "event_1", "event_2")
_CONTEXTS, _CAUTION = [_COUNTED[:length] for length in range(len(_COUNTED) + 1)], 16.0
_RECALL = tuple(name for name in CUES if name != "second_previous")


class CountTable(nn.Module):
    """Counts events by context, with Witten-Bell smoothing from longer to shorter contexts.

    Only the contexts that were seen are stored, as sorted keys.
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
        """Add these steps to the counts."""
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


class EventModel(nn.Module):
    def advance(self, cues: Tensor, state: State) -> tuple[Tensor, State]:
        """From cues shaped (melodies, steps, cues), the logits and the state after them."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        return self.advance(batch["cues"], [])[0]


class Ngram(EventModel):
    """Trigrams, smoothed by Witten and Bell's method."""

    table: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("table", torch.zeros(CLASSES + 1, CLASSES + 1, CLASSES))

    def count(self, train: Table) -> None:
        counts = np.zeros(self.table.shape)
        for _, block in train.blocks(np.arange(len(train))):
            previous, second = block["cues"].values[:, :2].T
            np.add.at(counts, (second, previous, block["events"].values), 1)
        probabilities = np.full(CLASSES, 1 / CLASSES)
        for seen in (counts.sum((0, 1)), counts.sum(0), counts):
            kinds = np.maximum((seen > 0).sum(-1, keepdims=True), 1)
            probabilities = (seen + kinds * probabilities) / (seen.sum(-1, keepdims=True) + kinds)
        self.table.copy_(torch.from_numpy(np.log(probabilities)))

    def advance(self, cues: Tensor, state: State) -> tuple[Tensor, State]:
        return self.table[cues[..., 1].long(), cues[..., 0].long()], state


class Counts(EventModel):
    """Counts which event comes next, given the cues of `lookback` and the longest earlier match."""

    def __init__(self) -> None:
        super().__init__()
        columns = [[list(CUES).index(name) for name in context] for context in _CONTEXTS]
        self.table = CountTable(CLASSES, columns, _CAUTION)

    def count(self, train: Table) -> None:
        for _, block in train.blocks(np.arange(len(train)), 1 << 24):
            self.table.count(*(torch.tensor(block[name].values) for name in ("cues", "events")))

    def advance(self, cues: Tensor, state: State) -> tuple[Tensor, State]:
        return self.table(cues).log(), state


class WindowAttention(nn.Module):
    """Each output attends to the `length` outputs before it."""

    def __init__(self, hidden: int, length: int) -> None:
        super().__init__()
        self.length = length
        self.query = nn.Linear(hidden, hidden, bias=False)
        self.distance = nn.Embedding(length, 1)
        nn.init.zeros_(self.distance.weight)
        self.merge = nn.Linear(hidden, hidden)

    def forward(self, outputs: Tensor, earlier: Tensor | None) -> tuple[Tensor, Tensor]:
        if earlier is None:
            earlier = outputs.new_zeros(len(outputs), self.length, outputs.shape[2])
        memory = torch.cat([earlier, outputs], 1)
        places = torch.arange(memory.shape[1], device=outputs.device)
        back = places[self.length :, None] - places - 1
        bias = self.distance(back.clamp(0, self.length - 1))[..., 0]
        bias = bias.masked_fill((back < 0) | (back >= self.length), -torch.inf)
        scores = self.query(outputs) @ memory.mT / outputs.shape[2] ** 0.5 + bias
        return outputs + self.merge(scores.softmax(2) @ memory), memory[:, -self.length :]


class Recurrent(EventModel):
    """An LSTM over the sum of its cues' embeddings.

    For each cue that recalls an event it also learns how far to raise that event's logit.
    """

    columns: Tensor
    offsets: Tensor
    recalled: Tensor

    def __init__(self, cues: Sequence[str], settings: Model, attends: bool = False) -> None:
        super().__init__()
        order, hidden = list(CUES), settings.hidden
        *offsets, rows = accumulate((CUES[name] for name in cues), initial=0)
        recalled = [order.index(name) for name in cues if name.startswith("event_")]
        for name, values in (
            ("columns", [order.index(name) for name in cues]),
            ("offsets", offsets),
            ("recalled", recalled),
        ):
            self.register_buffer(name, torch.tensor(values, dtype=torch.long), persistent=False)
        self.embed = nn.EmbeddingBag(rows, hidden, mode="sum")
        nn.init.normal_(self.embed.weight, std=len(cues) ** -0.5)
        self.layers = nn.ModuleList(
            nn.LSTM(hidden, hidden, batch_first=True) for _ in range(settings.layers)
        )
        self.dropout = Dropout(settings.dropout)
        self.attention = WindowAttention(hidden, settings.attention_length) if attends else None
        self.output = nn.Linear(hidden, CLASSES + len(recalled))

    def advance(self, cues: Tensor, state: State) -> tuple[Tensor, State]:
        cues = cues.long()
        rows = (cues.index_select(2, self.columns) + self.offsets).flatten(0, 1)
        values = self.embed(rows).view(*cues.shape[:2], -1)
        after = []
        for number, layer in enumerate(self.layers):
            carried = tuple(part[None] for part in state[2 * number : 2 * number + 2]) or None
            outputs, (hidden, cell) = layer(self.dropout(values), carried)
            values = values + outputs
            after += [hidden[0], cell[0]]
        if self.attention is not None:
            values, window = self.attention(values, state[-1] if state else None)
            after.append(window)
        logits, trust = self.output(self.dropout(values)).split([CLASSES, len(self.recalled)], 2)
        raised = functional.pad(logits, (0, 1)).scatter_add(
            2, cues.index_select(2, self.recalled), trust
        )
        return raised[..., :CLASSES], after


MODELS: dict[str, Callable[[Any], nn.Module]] = {
    "recall": lambda learner: Recurrent(_RECALL, learner.settings.model),
    "basic": lambda learner: Recurrent(["previous"], learner.settings.model),
    "lookback": lambda learner: Recurrent(_LOOKBACK, learner.settings.model),
    "attention": lambda learner: Recurrent(["previous"], learner.settings.model, attends=True),
    "counts": lambda learner: Counts(),
    "ngram": lambda learner: Ngram(),
}
