import random
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import Dataset, default_collate

from benchmarks.stock.images import Residual
from stagework.inputs.augmentation import random_maps
from stagework.inputs.volume.boxes import cut, volume
from stagework.store.batching import BatchRng

collate = default_collate


class Examples(Dataset):
    """Cuts a patch from a scan and its mask, and resamples both under one random map."""

    def __init__(self, learner, table, augment):
        self.learner, self.table, self.augment = learner, table, augment
        self.scans = [
            [volume(table, column, row).astype(np.float32) for column in ("voxels", "mask")]
            for row in range(len(table))
        ]

    def __len__(self):
        return len(self.scans)

    def __getitem__(self, row):
        rng = BatchRng(random.getrandbits(62), 0, 1, slice(None)) if self.augment else None
        patch, settings = self.learner.scan.patch, self.learner.augmentation.settings
        size = patch + 2 * np.ceil(patch / 8).astype(int) * self.augment
        start = self.learner.scan.centres(self.table, np.array([row]), rng)[0] - size // 2
        voxels, mask = (torch.tensor(cut(values, start, size))[None] for values in self.scans[row])
        if rng:
            theta = random_maps(settings, rng, patch) * [*patch, 2] / size[:, None]
            theta = torch.tensor(theta).float().flip(1)[..., [2, 1, 0, 3]]
            grid = functional.affine_grid(theta, [1, 1, *patch], align_corners=False)
            gain, lift = (random.uniform(-1, 1) * settings.brightness for _ in range(2))
            voxels = functional.grid_sample(voxels, grid, align_corners=False) * (1 + gain) + lift
            mask = functional.grid_sample(mask, grid, "nearest", align_corners=False)
        return {"voxels": voxels[0], "label": mask[0, 0].long()}


def _block(inputs, outputs, stride=1):
    return nn.Sequential(
        nn.Conv3d(inputs, outputs, 3, stride, padding=1, bias=False),
        nn.BatchNorm3d(outputs),
        nn.ReLU(inplace=True),
    )


class Model(nn.Module):
    """A U-Net."""

    def __init__(self, learner):
        super().__init__()
        settings = learner.settings.model
        strides = learner.scan.strides
        widths = [settings.width * 2 ** min(level, 4) for level in range(len(strides) + 1)]
        self.encoder = nn.ModuleList([_block(learner.normaliser.facts["channels"], widths[0])])
        for (narrow, wide), stride in zip(pairwise(widths), strides, strict=True):
            self.encoder.append(
                nn.Sequential(_block(narrow, wide, stride), Residual(_block(wide, wide)))
            )
        self.dropout = nn.Dropout(settings.dropout)
        self.enlarge = nn.ModuleList(
            nn.ConvTranspose3d(wide, narrow, stride, stride)
            for (wide, narrow), stride in zip(pairwise(widths[::-1]), strides[::-1], strict=True)
        )
        self.decoder = nn.ModuleList(_block(width, width) for width in widths[-2::-1])
        self.segment = nn.Conv3d(widths[0], len(learner.labels), 1)

    def forward(self, batch):
        features, skips = batch["voxels"], []
        for level in self.encoder:
            skips.append(features := level(features))
        features = self.dropout(skips.pop())
        for enlarge, decode in zip(self.enlarge, self.decoder, strict=True):
            features = decode(enlarge(features) + skips.pop())
        return self.segment(features)

    def loss(self, batch):
        logits = self(batch)
        probabilities = logits.softmax(1).flatten(2)
        truth = functional.one_hot(batch["label"].flatten(1), logits.shape[1]).mT
        dice = (2 * (probabilities * truth).sum(2) + 1) / (probabilities.sum(2) + truth.sum(2) + 1)
        return functional.cross_entropy(logits, batch["label"]) - dice[:, 1:].mean()
