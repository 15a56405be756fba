"""A model for every task, written against the batches that format version 1 documented.

Never edit it: it stands for a user's program.
"""

import torch
from torch import nn
from torch.nn import functional


class Plain(nn.Module):
    def __init__(self, layer, read):
        super().__init__()
        self.layer, self.read = layer, read

    def forward(self, batch):
        return self.read(self.layer, batch)


def text(normaliser):
    vectors = torch.tensor(normaliser.arrays["vectors"])

    def read(layer, batch):
        lengths = torch.cat([batch["mask0"].sum(1), batch["mask1"].sum(1)]).tolist()
        texts = vectors[batch["words"]][batch["tokens"]].split(lengths)
        return layer(torch.cat(torch.stack([words.mean(0) for words in texts]).chunk(2), 1))

    return Plain(nn.Linear(2 * vectors.shape[1], len(normaliser.facts["labels"])), read)


def orchestration(normaliser):
    pitches = torch.tensor(normaliser.arrays["units"][:, 1])

    def read(layer, batch):
        piano, last = batch["piano"][:, pitches], batch["past"][:, -1]
        duration = batch["duration"][:, None].expand_as(last) / 16
        return {"logits": layer(torch.stack([piano, last, duration], 2))[..., 0]}

    return Plain(nn.Linear(3, 1), read)


def images(normaliser):
    def read(layer, batch):
        coarse = functional.adaptive_avg_pool2d(batch["images"], 4).flatten(1)
        return {"logits": layer(coarse), "embedding": functional.normalize(coarse)}

    return Plain(nn.Linear(16, len(normaliser.facts["labels"])), read)


def build(learner):
    normaliser, facts = learner.normaliser, learner.normaliser.facts
    if "unit" in facts:
        hidden = learner.settings.model.hidden
        layers = nn.Sequential(nn.Linear(1, hidden), nn.Tanh(), nn.Linear(hidden, 1))
        return Plain(layers, lambda layer, batch: layer(batch["mean"][:, None])[:, 0])
    if "mask_values" in facts:
        return Plain(nn.Conv3d(1, len(facts["labels"]), 1), lambda f, batch: f(batch["voxels"]))
    for fact, make in (("pairs", text), ("instruments", orchestration), ("goal", images)):
        if fact in facts:
            return make(normaliser)
    return Plain(nn.Embedding(39, 38), lambda layer, batch: layer(batch["cues"][..., 0].long()))
