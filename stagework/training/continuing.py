"""Carrying an earlier run's weights, optimiser and history into this run."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stagework.core.errors import StageworkError, listing
from stagework.inference.saved import WEIGHTS
from stagework.inference.weights import Weights, on_host, read_weights
from stagework.models.pretrained.model import OnEncoder
from stagework.task import Learner
from stagework.training.checkpoint.frozen import FrozenWeights
from stagework.training.earlier import KEY, EarlierRun
from stagework.training.optim.optimisers import OptimiserChain


class Continuation:
    def __init__(self, earlier: EarlierRun, learner: Learner[Any], why_anew: str | None) -> None:
        """`why_anew` says why the steps count from 0, if they do."""
        self.earlier, self._learner, self._why_anew = earlier, learner, why_anew
        self.first_step = 0 if why_anew else earlier.step

    def load_plain_weights(self, model: nn.Module) -> set[str]:
        """For a model's folder that has no training state. Return the names that were loaded."""
        if self.earlier.state is not None:
            return set()
        weights = read_weights(self.earlier.path / WEIGHTS)
        if isinstance(model, OnEncoder) and self.earlier.normaliser:
            weights |= model.saved_encoder(self.earlier.normaliser.encoder_folder)
        model.load_state_dict(self._fitted(weights, model))
        return set(weights)

    def trainer_state(
        self, model: nn.Module, optimisers: OptimiserChain, frozen: FrozenWeights, kept: set[str]
    ) -> dict[str, Any]:
        """What the trainer loads. `kept` are the measures whose best weights this run keeps."""
        state = {"model": model.state_dict(), "optimisers": optimisers.state_dict(), "hooks": {}}
        self._has_optimiser = False
        if self.earlier.state is None:
            return {**state, "step": self.first_step}
        saved = frozen.put_back(self.earlier.state)
        state["model"] = self._fitted(saved["model"], model)
        hooks = {} if self._why_anew else saved["hooks"]
        if not kept <= hooks.get("validation", {}).get("best", {}).keys():
            hooks.pop("validation", None)
        # Which optimiser of a chain is in use follows from the history.
        if "validation" in hooks or not saved["optimisers"]["index"]:
            names = {parameter: name for name, parameter in model.named_parameters()}
            own = optimisers.adopted(
                saved["optimisers"], lambda of, moment: self._rows(names[of], moment, of, True)
            )
            state["optimisers"], self._has_optimiser = own or state["optimisers"], bool(own)
        return {**state, "step": self.first_step, "hooks": hooks}

    def account(self) -> str:
        """For the log, once the state is loaded."""
        earlier, labels = self.earlier, self._learner.normaliser.facts.get("labels", [])
        fresh = "it holds none" if earlier.state is None else "this run's is set up otherwise"
        optimiser = "its optimiser" if self._has_optimiser else f"a fresh optimiser, since {fresh}"
        text = f"Going on from {earlier.path}, at its step {earlier.step:,}, with {optimiser}."
        if self._why_anew:
            text += f" Epochs and the schedule count from 0, since {self._why_anew}."
        elif not earlier.chunks:
            text += " It does not say what its data was, which is taken to be this data."
        known = set(labels if earlier.labels is None else earlier.labels)
        if added := [label for label in labels if label not in known]:
            text += f" New labels: {listing(added, 10)}."
        return text

    def _fitted(self, weights: Weights, model: nn.Module) -> Weights:
        own = model.state_dict()
        if odd := sorted(own.keys() ^ weights.keys()):
            raise self._misfit(f"only one of it and this model has {listing(odd, 3)}")
        return {name: self._rows(name, weights[name], own[name], False) for name in own}

    def _rows(self, name: str, saved: Tensor, own: Tensor, is_moment: bool) -> Tensor:
        """Move each label's or word's row to its new place. A new one keeps its fresh row."""
        earlier, labels = self.earlier, self._learner.normaliser.facts.get("labels", [])
        moved = earlier.normaliser and self._learner.moved_rows(name, earlier.normaliser)
        if moved and saved.shape[1:] == own.shape[1:]:
            sources, shift = moved
        elif saved.shape == own.shape:
            return saved
        elif (*saved.shape, len(own)) == (len(earlier.labels or ()), *own.shape[1:], len(labels)):
            places = {label: row for row, label in enumerate(earlier.labels or ())}
            sources, shift = np.array([places.get(label, -1) for label in labels]), None
        else:
            shapes = f"{list(saved.shape)} there and {list(own.shape)} here"
            raise self._misfit(f"{name} has the shape {shapes}")
        # A moment of zero would give a new row several times the usual step.
        rows = saved.mean(0).expand(own.shape).clone() if is_moment else on_host(own)
        is_known = torch.from_numpy(sources >= 0)
        rows[is_known] = saved[sources[sources >= 0]]
        if shift is not None and not is_moment:
            rows[is_known] += shift[is_known]
        return rows

    def _misfit(self, cause: str) -> StageworkError:
        return StageworkError(
            f"{KEY}: {self.earlier.path} does not fit: {cause}. Give the model the settings that "
            "it had, or take the parts that fit with train.init_from."
        )
