"""The focal loss (Lin et al. 2017), which spends less on examples that are already right."""

from torch.nn import functional


def loss(logits, batch):
    xent = functional.cross_entropy(logits, batch["label"], reduction="none")
    return (1 - (-xent).exp()) ** 2 * xent
