"""Load what a run starts from: its settings, task, data, device and processes."""

from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import torch
from torch import nn

from stagework.config.settings import Settings
from stagework.core import paths
from stagework.core.hashing import file_digest
from stagework.core.log import say, say_briefly
from stagework.devices.chunks import Chunks
from stagework.devices.setup import seed_torch
from stagework.evaluation.scoring import open_chunks
from stagework.pretrained.model import EncoderModel, encoders_of
from stagework.serving.saved import build_model, make_learner
from stagework.store.normaliser import Normaliser
from stagework.store.splits import CALIBRATION
from stagework.supervised.learner import SupervisedLearner
from stagework.task import Learner
from stagework.training.continuing import Continuation, open_earlier
from stagework.training.distributed.process_group import ProcessGroup
from stagework.training.initialise import add_weight_norm, freeze_others, load_pretrained
from stagework.training.loader import Loader
from stagework.training.probe import fit_probe


@dataclass
class RunContext:
    settings: Settings[Any]
    learner: Learner[Any]
    chunks: dict[str, Chunks]  # never the test split
    device: torch.device
    group: ProcessGroup
    continuation: Continuation | None = None
    pretrained: set[str] = field(default_factory=set)  # the tensors that `new_model` loaded

    @classmethod
    def open(cls, settings: Settings[Any], device: torch.device, group: ProcessGroup) -> Self:
        normaliser = Normaliser.load(paths.NORMALISER)
        if earlier := open_earlier(settings, normaliser.labels):
            settings = settings.with_values(earlier.inherited_values(settings))
        learner = make_learner(settings.task, settings.sections, normaliser, settings.headline)
        names = ["train", "valid", *settings.split.extra]
        names += [CALIBRATION] if (paths.CHUNKS / f"{CALIBRATION}.h5").exists() else []
        chunks = {name: open_chunks(name, learner, device) for name in names}
        continuation = None
        if earlier:
            digests = {name: file_digest(paths.CHUNKS / f"{name}.h5") for name in names}
            continuation = Continuation(
                earlier, learner, earlier.why_steps_restart(settings, digests)
            )
        return cls(settings, learner, chunks, device, group, continuation)

    def say(self, message: str) -> None:
        """Print from the main process only."""
        if self.group.is_main:
            say(message)

    def loader(self) -> Loader:
        return Loader(self.settings, self.learner, self.chunks["train"], self.group)

    def new_model(self) -> nn.Module:
        """Make the model as it is before the first step."""
        train = self.settings.train
        seed_torch(self.device, self.settings.seed, "weights")
        model = build_model(self.learner, self.settings.model)
        self.learner.prepare(model, self.chunks["train"].table)
        encoders = encoders_of(model)
        if encoders.starts_as_probe:
            self._fit_probe(encoders)
        self.pretrained = encoders.start_tuning()
        labels = self.learner.normaliser.labels
        log = say_briefly if self.group.is_main else lambda message: None
        self.pretrained |= load_pretrained(model, train.init_from, labels, self._label_tensors, log)
        continued = self.continuation.load_plain_weights(model) if self.continuation else set()
        # Checkpoints must hold these, since the next continued run will not have their files.
        self.pretrained -= continued
        freeze_others(model, train.trainable)
        model.to(self.device)
        if train.weight_norm:
            add_weight_norm(model, self.pretrained | continued, self.loader().whole(0))
        return model

    def _label_tensors(self, model: nn.Module) -> set[str]:
        """Name the tensors that have a row for each label, by seeing which grow with one more."""
        normaliser, settings = self.learner.normaliser, self.settings
        grown = {"labels": "", "label_counts": 1}
        facts = normaliser.facts | {
            key: [*normaliser.facts[key], grown[key]] for key in grown.keys() & normaliser.facts
        }
        learner = make_learner(settings.task, settings.sections, replace(normaliser, facts=facts))
        larger, tensors = build_model(learner, settings.model).state_dict(), model.state_dict()
        return {name for name in larger if larger[name].shape[:1] != tensors[name].shape[:1]}

    def _fit_probe(self, model: EncoderModel) -> None:
        train, valid = (self.chunks[name].table for name in ("train", "valid"))
        cost = fit_probe(model.head, cast(SupervisedLearner[Any], self.learner), train, valid)
        self.say(f"Fitted the probe on the frozen embeddings, with C = {cost:g}.")
        seed_torch(self.device, self.settings.seed, "encoder")
