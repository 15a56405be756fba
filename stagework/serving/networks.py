"""A saved model behind the interface that predictors use."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from stagework.config import registry
from stagework.core.errors import StageworkError
from stagework.devices.chunks import Chunks
from stagework.evaluation.scoring import score_rows
from stagework.serving.ensemble import (
    averaged,
    check_members,
    joint_calibration,
    joint_mask,
    member_folders,
    share_grid,
)
from stagework.serving.saved import SavedModel, saved_code
from stagework.store.columns import Table
from stagework.supervised.learner import SupervisedLearner
from stagework.supervised.predictor import (
    Examples,
    Network,
    ReaderPredictor,
    TargetPredictor,
    chunk_rows,
)


class TorchNetwork(Network):
    def __init__(self, folder: Path, device: torch.device, trust_code: bool) -> None:
        self.folder, self.device = folder, device
        self.saved = saved = SavedModel.load(folder, device, trust_code)
        self.task: str = saved.card["settings"]["task"]
        self.learner: Any = saved.learner
        self.settings, self.facts = saved.learner.settings, saved.learner.normaliser.facts
        self.calibration = saved.card.get("calibration", {})
        self.batch_size = saved.learner.score_batch_size
        with saved_code(folder, trust_code):
            self.own_predictor = registry.task_part(self.task, "Predictor")
            self._reader = None if self.own_predictor else registry.task_part(self.task, "Reader")
            self.preprocessor = registry.task_part(self.task, "Preprocessor")(self.settings)
        self._transform = self.preprocessor.make_transform(saved.learner.normaliser)

    def predictor(self) -> Any:
        """None for a task with neither a `Predictor` nor a target."""
        if self._reader:
            has_target = isinstance(self.learner, SupervisedLearner)
            return ReaderPredictor(self, self._reader) if has_target else None
        if issubclass(self.own_predictor, TargetPredictor):
            return self.own_predictor(self)
        model = self.saved.model
        return self.own_predictor(self.learner, model, self.device, self.chunks, self.results)

    def chunks(self, examples: Examples) -> Chunks:
        made = Chunks(chunk_rows(self._transform(given := Table(examples))), self.device)
        made.examples = given
        return made

    def results(self, examples: Examples) -> Table:
        return score_rows(self.learner, self.saved.model, self.chunks(examples), measures={})

    def predictions(self, examples: Examples) -> Table:
        found = self.learner.predict_rows(self.saved.model, chunks := self.chunks(examples))
        return Table(found.columns | {"example": chunks.table["example"][found["row"]]})

    def mask(self, scan: Examples) -> np.ndarray:
        classes = self.learner.segment(self.saved.model, self.chunks(scan), 0)
        return self.learner.target.mask_values(classes)


class EnsembleNetwork(TorchNetwork):
    """It reads inputs as its first member does."""

    def __init__(self, folders: list[Path], device: torch.device, trust_code: bool) -> None:
        super().__init__(folders[0], device, trust_code)
        self._networks = [self, *(TorchNetwork(own, device, trust_code) for own in folders[1:])]
        self._members = [network.saved for network in self._networks]
        check_members(dict(zip(map(str, folders), self._members, strict=True)))
        if self.own_predictor and not issubclass(self.own_predictor, TargetPredictor):
            raise StageworkError(
                f"the task {self.task} has a Predictor of its own, which takes a single model."
            )
        share_grid(self._members)
        self.calibration = joint_calibration(self._members)

    def predictions(self, examples: Examples) -> Table:
        each = [TorchNetwork.predictions(network, examples) for network in self._networks]
        return averaged(self._members, each)

    def mask(self, scan: Examples) -> np.ndarray:
        chunks = [network.chunks(scan) for network in self._networks]
        return self.learner.target.mask_values(joint_mask(self._members, chunks, 0))


def open_network(folder: Path, device: torch.device, trust_code: bool) -> TorchNetwork:
    if len(folders := member_folders(folder)) > 1:
        return EnsembleNetwork(folders, device, trust_code)
    return TorchNetwork(folders[0], device, trust_code)
