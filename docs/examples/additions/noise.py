"""Gaussian noise on the training images."""

import torch


def augment(batch, generator):
    images = batch["images"]
    noise = torch.randn(images.shape, generator=generator, device=images.device)
    return {"images": images + 0.05 * noise}
