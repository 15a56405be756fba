import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from stagework.music.melody.events import CLASSES, CUES

_USED = [name for name in CUES if name != "second_previous"]
_PADDING = -100  # what cross_entropy ignores


class Examples(Dataset):
    def __init__(self, learner, table, augment):
        columns = [list(CUES).index(name) for name in _USED]
        self.items = [
            (torch.tensor(cues[:, columns], dtype=torch.long), torch.tensor(events).long())
            for cues, events in zip(table["cues"], table["events"], strict=True)
        ]

    def __len__(self):
        return len(self.items)

    def __getitem__(self, row):
        return self.items[row]


def collate(items):
    cues, events = zip(*items, strict=True)
    return {
        "cues": pad_sequence(cues, batch_first=True),
        "events": pad_sequence(events, batch_first=True, padding_value=_PADDING),
    }


class Model(nn.Module):
    """An LSTM that recalls earlier events."""

    def __init__(self, learner):
        super().__init__()
        settings, sizes = learner.settings.model, [CUES[name] for name in _USED]
        self.register_buffer("offsets", torch.tensor(np.cumsum([0, *sizes[:-1]])), persistent=False)
        self.recalled = [place for place, name in enumerate(_USED) if name.startswith("event_")]
        self.embed = nn.EmbeddingBag(sum(sizes), settings.hidden, mode="sum")
        self.layers = nn.ModuleList(
            nn.LSTM(settings.hidden, settings.hidden, batch_first=True)
            for _ in range(settings.layers)
        )
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(settings.hidden, CLASSES + len(self.recalled))

    def forward(self, batch):
        cues = batch["cues"]
        values = self.embed((cues + self.offsets).flatten(0, 1)).unflatten(0, cues.shape[:2])
        for layer in self.layers:
            values = values + layer(self.dropout(values))[0]
        logits, trust = self.output(self.dropout(values)).split([CLASSES, len(self.recalled)], 2)
        raised = functional.pad(logits, (0, 1)).scatter_add(2, cues[..., self.recalled], trust)
        return raised[..., :CLASSES]

    def loss(self, batch):
        return functional.cross_entropy(self(batch).flatten(0, 1), batch["events"].flatten())
