import random

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import Dataset, default_collate

collate = default_collate


class Examples(Dataset):
    """Pads once, then crops and mirrors each image as it is asked for."""

    def __init__(self, learner, table, augment):
        images = torch.tensor(table["pixels"]).permute(0, 3, 1, 2) / 255
        self.size, self.augment = images.shape[2:], augment
        self.reach = [learner.augmentation.settings.shift * side * augment for side in self.size]
        self.margin = round(max(self.reach))
        self.images = functional.pad(images, [self.margin] * 4, "replicate")
        self.labels = table["label"].tolist()

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        top, left = (self.margin + round(random.uniform(-most, most)) for most in self.reach)
        image = self.images[row, :, top : top + self.size[0], left : left + self.size[1]]
        if self.augment and random.random() < 0.5:
            image = image.flip(2)
        return {"image": image, "label": self.labels[row]}


def _block(inputs, outputs, pool):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        *([nn.MaxPool2d(2, ceil_mode=True)] if pool else []),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class Residual(nn.Module):
    def __init__(self, branch):
        super().__init__()
        self.branch = branch

    def forward(self, values):
        return values + self.branch(values)


class Model(nn.Module):
    """A small residual net."""

    def __init__(self, learner):
        super().__init__()
        settings, self.smoothing = learner.settings.model, learner.settings.train.label_smoothing
        *size, channels = learner.normaliser.facts["shape"]
        for name, values in learner.normaliser.arrays.items():
            self.register_buffer(name, torch.tensor(values / 255)[:, None, None], persistent=False)
        width, size = settings.width, [-(-side // 2) for side in size]
        self.body = nn.Sequential(_block(channels, width, True))
        while len(self.body) == 1 or max(size) > 8:
            wider, size = min(2 * width, 4 * settings.width), [-(-side // 2) for side in size]
            self.body.extend([_block(width, wider, True), Residual(_block(wider, wider, False))])
            width = wider
        self.body.extend([_block(width, 2 * width, True), nn.Flatten()])
        self.dropout = nn.Dropout(settings.dropout)
        self.embed = nn.Linear(2 * width * -(-size[0] // 2) * -(-size[1] // 2), 256)
        self.classify = nn.Linear(256, len(learner.labels))

    def forward(self, batch):
        features = self.body((batch["image"] - self.mean) / self.deviation)
        return self.classify(self.embed(self.dropout(features)).relu())

    def loss(self, batch):
        return functional.cross_entropy(self(batch), batch["label"], label_smoothing=self.smoothing)
