"""Open a saved model or an ensemble for prediction."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from stagework.config import registry
from stagework.core.errors import StageworkError
from stagework.devices.chunks import Chunks
from stagework.devices.memory import memory_advice
from stagework.devices.precision import without_tf32
from stagework.evaluation.scoring import score_rows
from stagework.serving.answering import AnyPredictor
from stagework.serving.ensemble import join_members, runs_of
from stagework.serving.saved import SavedModel, saved_code
from stagework.store.columns import Table
from stagework.supervised.learner import SupervisedLearner
from stagework.supervised.predictor import Examples, Network, chunk_rows
from stagework.supervised.reader_predictor import ReaderPredictor
from stagework.task import Calibration

_MEMORY_ADVICE = "Give it smaller inputs, free the device, or set STAGEWORK_DEVICE=cpu."


class Member:
    """One saved model, with its task's code and its own preprocessing."""

    def __init__(self, folder: Path, device: torch.device, trust_code: bool) -> None:
        self.folder, self.device = folder, device
        self.saved = saved = SavedModel.load(folder, device, trust_code)
        with saved_code(folder, trust_code):
            self.custom_task = registry.custom("tasks").get(saved.task)
            self.predictor_type = registry.task_part(saved.task, "Predictor")
            self.reader_type = (
                None if self.predictor_type else registry.task_part(saved.task, "Reader")
            )
            self.preprocessor = registry.task_part(saved.task, "Preprocessor")(
                saved.learner.settings
            )

    @cached_property
    def _transform(self) -> Callable[[Table], Mapping[str, Any]]:
        return self.preprocessor.make_transform(self.saved.learner.normaliser)

    def chunks(self, examples: Examples) -> Chunks:
        table = Table(examples)
        chunks = Chunks(chunk_rows(self._transform(table)), self.device)
        chunks.examples = table
        return chunks

    def results(self, examples: Examples) -> Table:
        return score_rows(self.saved.learner, self.saved.model, self.chunks(examples), measures={})


class TorchNetwork(Network):
    """One or several models with a target. It reads inputs as its first member does."""

    def __init__(
        self, members: list[Member], learner: SupervisedLearner[Any], calibration: Calibration
    ) -> None:
        self.members, self.learner, self.calibration = members, learner, calibration
        self.settings, self.facts = learner.settings, learner.normaliser.facts
        self.labels, self.inputs = learner.target.labels, learner.input_set
        self.batch_size = learner.score_batch_size

    def predictions(self, examples: Examples) -> Table:
        chunks = [member.chunks(examples) for member in self.members]
        runs = runs_of([member.saved for member in self.members], chunks)
        table = self.learner.target.predictions(runs, self.calibration)
        table = Table(table.columns | {"example": chunks[0].table["example"][table["row"]]})
        return self.labels.by_example(table, chunks[0].table)


@contextmanager
def running_torch(device: torch.device) -> Iterator[None]:
    """Scoring seeds torch, which must not disturb the caller's random numbers."""
    devices = [device] if device.type == "cuda" else []
    with memory_advice(_MEMORY_ADVICE), without_tf32(), torch.random.fork_rng(devices):
        yield


def open_network(members: list[Member]) -> TorchNetwork | None:
    """Return None for a task without a target."""
    calibration = join_members({str(member.folder): member.saved for member in members})
    learner = members[0].saved.supervised
    return TorchNetwork(members, learner, calibration) if learner else None


def make_predictor(members: list[Member], network: TorchNetwork | None) -> AnyPredictor:
    first, saved = members[0], members[0].saved
    if network and first.reader_type:
        return ReaderPredictor(network, first.reader_type)
    if first.reader_type:
        raise StageworkError(
            f"the task {saved.task} defines no Predictor, and its Learner is no "
            "SupervisedLearner, so it cannot predict."
        )
    if network and not first.custom_task:
        return first.predictor_type(network)
    if len(members) > 1:
        raise StageworkError(
            f"the task {saved.task} has a Predictor of its own, which takes a single model."
        )
    return first.predictor_type(
        saved.learner, saved.model, first.device, first.chunks, first.results
    )
