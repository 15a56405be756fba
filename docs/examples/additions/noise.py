"""Gaussian noise on the training images."""

import torch


def augment(batch):
    return {"images": batch["images"] + 0.05 * torch.randn_like(batch["images"])}
