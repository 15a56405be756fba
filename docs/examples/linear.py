"""A model for the task in prices.py."""

from torch import nn


class Linear(nn.Linear):
    def forward(self, batch):
        return super().forward(batch["x"])[:, 0]


def build(learner):
    return Linear(len(learner.normaliser.arrays["mean"]), 1)
