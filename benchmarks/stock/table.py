import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import Dataset, default_collate

from stagework.inputs.input import input_kinds
from stagework.inputs.number.input import BLANK, RANK, SCORE

_BINS, _WIDTH, _WIDEST_CATEGORY = 32, 8, 32

collate = default_collate


def _keys(learner, wanted):
    kinds = input_kinds(learner.settings, learner.normaliser.facts)
    assert set(kinds.values()) <= {"number", "category"}, "the stock model reads no other columns"
    return [key for key, kind in kinds.items() if kind == wanted]


class Examples(Dataset):
    def __init__(self, learner, table, augment):
        numbers = [table[f"{key}.number"] for key in _keys(learner, "number")]
        codes = [table[f"{key}.category"] for key in _keys(learner, "category")]
        self.numbers = torch.tensor(np.concatenate(numbers, 1))
        self.codes = torch.tensor(np.stack(codes, 1)).long()
        self.labels = torch.tensor(table["label"]).long()

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        return {"numbers": self.numbers[row], "codes": self.codes[row], "label": self.labels[row]}


class SharedLinear(nn.Module):
    def __init__(self, inputs, outputs, members):
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias=False)
        self.before = nn.Parameter(torch.ones(members, inputs))
        self.after = nn.Parameter(torch.ones(members, outputs))
        self.bias = nn.Parameter(torch.zeros(members, outputs))

    def forward(self, vectors):
        return self.linear(vectors * self.before) * self.after + self.bias


class Model(nn.Module):
    """TabM, on piecewise-linear embeddings of the numbers and a vector for each category."""

    def __init__(self, learner):
        super().__init__()
        settings, count = learner.settings.model, len(_keys(learner, "number"))
        self.numbers = nn.ParameterDict({"weight": torch.zeros(count, 2 + _BINS, _WIDTH)})
        self.bodies, width = nn.ModuleDict(), count * _WIDTH
        for key in _keys(learner, "category"):
            values = len(learner.input_set[key].state.categories) + 1
            vectors = nn.Embedding(values, min(values, _WIDEST_CATEGORY))
            self.bodies[key] = nn.ModuleDict({"vectors": vectors})
            width += vectors.embedding_dim
        self.mix = nn.Sequential()
        for inputs in [width, *[settings.hidden] * (settings.layers - 1)]:
            shared = SharedLinear(inputs, settings.hidden, settings.members)
            self.mix.extend([shared, nn.ReLU(), nn.Dropout(settings.dropout)])
        self.classify = nn.Linear(settings.hidden, len(learner.labels))

    def forward(self, batch):
        numbers = batch["numbers"]
        bins = numbers[..., RANK, None] * _BINS - torch.arange(_BINS, device=numbers.device)
        encoded = torch.cat([numbers[..., [SCORE, BLANK]], bins.clamp(0, 1)], 2)
        pairs = zip(self.bodies.values(), batch["codes"].T, strict=True)
        vectors = [body["vectors"](codes) for body, codes in pairs]
        vectors.append(torch.einsum("bcn,cnw->bcw", encoded, self.numbers["weight"]).flatten(1))
        return self.classify(self.mix(torch.cat(vectors, 1)[:, None])).mT

    def loss(self, batch):
        logits = self(batch)
        return functional.cross_entropy(logits, batch["label"][:, None].expand(-1, logits.shape[2]))
