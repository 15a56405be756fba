import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset


class Examples(Dataset):
    def __init__(self, learner, table, augment):
        self.items = [
            (torch.tensor(tokens, dtype=torch.long).split(lengths.tolist()), int(label))
            for tokens, lengths, label in zip(
                table["tokens"], table["lengths"], table["label"], strict=True
            )
        ]

    def __len__(self):
        return len(self.items)

    def __getitem__(self, row):
        return self.items[row]


def collate(items):
    texts, labels = zip(*items, strict=True)
    sides = zip(*texts, strict=True)
    return {
        "label": torch.tensor(labels),
        **{
            f"text{number}": pad_sequence(side, batch_first=True, padding_value=-1)
            for number, side in enumerate(sides)
        },
    }


def _feed_forward(inputs, settings):
    return nn.Sequential(
        nn.Dropout(settings.dropout),
        nn.Linear(inputs, settings.hidden),
        nn.ReLU(),
        nn.Dropout(settings.dropout),
        nn.Linear(settings.hidden, settings.hidden),
        nn.ReLU(),
    )


class Model(nn.Module):
    """Decomposable attention."""

    def __init__(self, learner):
        super().__init__()
        settings, arrays = learner.settings.model, learner.normaliser.arrays
        hidden, self.pairs = settings.hidden, learner.normaliser.facts["pairs"]
        vectors = torch.tensor(arrays["vectors"])
        scale = 6 / vectors[torch.tensor(arrays["trained"])].norm(dim=1).mean()
        self.register_buffer("vectors", vectors * scale, persistent=False)
        self.words = nn.ModuleDict({"project": nn.Linear(vectors.shape[1], hidden, bias=False)})
        if self.pairs:
            self.words["match"] = nn.Linear(3, hidden)
        self.attend = _feed_forward(hidden, settings)
        self.compare = _feed_forward(4 * hidden, settings)
        self.classify = _feed_forward((4 if self.pairs else 2) * hidden, settings)
        self.classify.append(nn.Linear(hidden, len(learner.labels)))

    def forward(self, batch):
        texts = [batch[name] for name in ("text0", "text1") if name in batch]
        masks = [text >= 0 for text in texts]
        vectors = [functional.embedding(text.clamp(min=0), self.vectors) for text in texts]
        tokens = [self.words["project"](side) for side in vectors]
        if self.pairs:
            first, second = (functional.normalize(side, dim=2) for side in vectors)
            cosines = first @ second.mT
            for side, table in enumerate([cosines, cosines.mT]):
                nearest = (table * masks[1 - side][:, None]).amax(2, keepdim=True).clamp(0, 1)
                likeness = torch.cat([nearest, nearest**4, nearest**32], 2)
                tokens[side] = tokens[side] + self.words["match"](likeness)
        keys = [self.attend(side) for side in tokens]
        scores = keys[0] @ keys[-1].mT
        pooled = []
        for side, table in enumerate([scores, scores.mT][: len(texts)]):
            words, padding = tokens[side], ~masks[side][..., None]
            attention = table.masked_fill(~masks[side - 1][:, None], -torch.inf).softmax(2)
            other = attention @ tokens[side - 1]
            compared = self.compare(torch.cat([words, other, words - other, words * other], 2))
            compared = compared.masked_fill(padding, 0)
            pooled += [compared.sum(1), compared.max(1).values]
        return self.classify(torch.cat(pooled, 1))

    def loss(self, batch):
        return functional.cross_entropy(self(batch), batch["label"])
