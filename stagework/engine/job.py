"""Everything that a run starts from: data, task, model and team."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.settings import Settings
from stagework.engine.batches import Chunks
from stagework.engine.devices import seed_torch
from stagework.engine.initialise import add_weight_norm, freeze_others, load_pretrained
from stagework.engine.saved import build_model, make_learner
from stagework.engine.step import Feed
from stagework.engine.team import Team
from stagework.store.hdf5 import read_table
from stagework.store.normaliser import Normaliser
from stagework.task import Learner


def open_chunks(
    name: str, learner: Learner[Any], device: torch.device, root: Path = Path()
) -> Chunks:
    table = read_table(root / paths.CHUNKS / f"{name}.h5")
    if not len(learner.rows(table)):
        raise StageworkError(f"the {name} split has nothing to learn from or to score. Add data.")
    return Chunks(table, device)


@dataclass(frozen=True)
class Job:
    settings: Settings[Any]
    learner: Learner[Any]
    chunks: dict[str, Chunks]  # never the test split
    device: torch.device
    team: Team

    @classmethod
    def open(
        cls, settings: Settings[Any], device: torch.device, team: Team, root: Path = Path()
    ) -> Self:
        learner = make_learner(settings, Normaliser.load(root / paths.NORMALISER))
        names = ["train", "valid", *settings.split.extra]
        return cls(
            settings,
            learner,
            {name: open_chunks(name, learner, device, root) for name in names},
            device,
            team,
        )

    def feed(self) -> Feed:
        return Feed(self.settings, self.learner, self.chunks["train"], self.team)

    def new_model(self, tell: Callable[[str], None]) -> nn.Module:
        """The model before its first step. A resumed run overwrites its values."""
        train = self.settings.train
        seed_torch(self.device, self.settings.seed, "weights")
        model = build_model(self.learner, self.settings.model)
        self.learner.prepare(model, self.chunks["train"].table)
        loaded = load_pretrained(model, train.init_from, self.learner.normaliser, tell)
        freeze_others(model, train.trainable)
        model.to(self.device)
        if train.weight_norm:
            add_weight_norm(model, loaded, self.feed().whole(0))
        return model
