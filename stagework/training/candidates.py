"""A run's candidates: their weights, and their logits for the rows that they have not seen."""

from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from stagework.config.settings import Settings
from stagework.core import paths
from stagework.devices.chunks import Chunks
from stagework.evaluation.scoring import map_batches
from stagework.serving.card import WEIGHTS, read_card
from stagework.serving.saved import SavedModel
from stagework.serving.weights import Weights, read_weights
from stagework.store.columns import Table
from stagework.store.hdf5 import read_table
from stagework.store.input_keys import prefixed
from stagework.store.normaliser import Normaliser
from stagework.supervised.candidates.folds import MOST_VALIDATION_ROWS, spread, validation_chunks
from stagework.supervised.candidates.problem import Problem
from stagework.supervised.learner import SupervisedLearner, named_outputs

Shares = dict[str, float]  # by the names of a blend's members. They add up to one


def logits_on(
    learner: SupervisedLearner[Any], model: nn.Module, chunks: Chunks, most: int | None = None
) -> Table:
    """Return `example`, `label` and `logits` for all rows, or for `most` of them."""

    def compute(rows: np.ndarray) -> dict[str, Tensor]:
        return {
            "logits": named_outputs(model(learner.inputs(chunks, rows, None)))["logits"].float()
        }

    rows = spread(len(chunks.table), most or len(chunks.table))
    logits = map_batches(learner, chunks, rows, compute)["logits"]
    return Table(chunks.table.select("example", "label").take(rows).columns | {"logits": logits})


def _offsets(learner: SupervisedLearner[Any]) -> np.ndarray | float:
    """Return what the weighting of classes in training adds to a network's logits."""
    emphasis = learner.target.emphasis()
    return 0.0 if emphasis is None else np.log(emphasis)


class Candidates:
    def __init__(self, settings: Settings[Any], normaliser: Normaliser, device: torch.device):
        self.problem = Problem.of(normaliser.facts)
        offered = ("linear", "probe", "trees") if settings.blends else (settings.model,)
        self.fitted = [name for name in offered if paths.held_out(name).exists()]
        self._logits = {name: read_table(paths.held_out(name)) for name in self.fitted}
        self.refitted = {name for name in self.fitted if self._logits[name].meta["refitted"]}
        self.folders = self._network_folders(settings)
        self.networks = {
            name: SavedModel.load(folder, device, embedded=True, with_additions=True)
            for name, folder in self.folders.items()
        }
        first = next(iter(self.networks.values()), None)
        self.sections = first.learner.settings if first else settings.sections
        self.names = [*self.fitted, *self.networks]
        splits = validation_chunks()
        self.calibration_rows = splits[1]["example"] if splits[1:] else np.zeros(0, int)
        # A network's logits are put on the scale of the others: calibrated, and with no emphasis.
        self._rescalings: dict[str, tuple[float, Any]] = dict.fromkeys(self.fitted, (1.0, 0.0))
        for name, saved in self.networks.items():
            self._add_network(name, saved, [Chunks(table, device) for table in splits])

    def _network_folders(self, settings: Settings[Any]) -> dict[str, Path]:
        if not settings.has_network:
            return {}
        name = settings.model
        if name == "probe":
            is_trained = read_card(paths.TRAINED_LAST)["step"] or settings.train.starts_trained
            # The one that `baseline` fitted has seen more rows, unless it took a sample.
            if not is_trained and self.refitted == set(self.fitted):
                return {}
            name = "probe-trained"
        seeds = range(1, settings.seeds + 1)
        return {f"{name}-{seed}" if seed > 1 else name: paths.trained_seed(seed) for seed in seeds}

    def _add_network(self, name: str, saved: SavedModel, splits: list[Chunks]) -> None:
        learner, problem = cast(SupervisedLearner[Any], saved.learner), self.problem
        parts = [logits_on(learner, saved.model, split, MOST_VALIDATION_ROWS) for split in splits]
        joined = {key: np.concatenate([part[key] for part in parts]) for key in parts[0].columns}
        self._logits[name] = Table(joined)
        scores = problem.from_outputs(parts[0]["logits"] - _offsets(learner))
        scale, shift = problem.rescaling(scores, problem.targets(parts[0]["label"]))
        self._rescalings[name] = scale, problem.as_outputs(shift) - scale * _offsets(learner)

    def rows(self, names: Iterable[str]) -> np.ndarray:
        """Return the examples that all of these have held out, and that may choose among them."""
        names = list(names)
        rows = reduce(np.intersect1d, (self._logits[name]["example"] for name in names))
        return np.setdiff1d(rows, self.calibration_rows if self.networks.keys() & names else [])

    def _at(self, name: str, rows: np.ndarray) -> Table:
        table = self._logits[name]
        order = np.argsort(table["example"])
        return table.take(order[np.searchsorted(table["example"], rows, sorter=order)])

    def scores(self, names: list[str], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rescaled logits with the candidates along a last axis, and their targets."""
        logits = (
            self._at(name, rows)["logits"] * self._rescalings[name][0] + self._rescalings[name][1]
            for name in names
        )
        scores = np.stack(list(map(self.problem.from_outputs, logits)), -1)
        return scores, self.problem.targets(self._at(names[0], rows)["label"])

    def _sum(self, shares: Shares, learner: SupervisedLearner[Any]) -> tuple[Shares, np.ndarray]:
        """Return the factor of each member's own logits in the blend's, and the bias."""
        bias = np.zeros(self.problem.outputs, np.float32)
        if len(shares) == 1 and shares.keys() <= self.networks.keys():
            return shares, bias
        bias += _offsets(learner) + sum(shares[n] * self._rescalings[n][1] for n in shares)
        return {name: shares[name] * self._rescalings[name][0] for name in shares}, bias

    def held_out(self, shares: Shares, learner: SupervisedLearner[Any]) -> Table:
        """Return a blend's logits for the examples that all of its members have held out."""
        rows = reduce(np.intersect1d, (self._logits[name]["example"] for name in shares))
        factors, bias = self._sum(shares, learner)
        logits = bias + sum(factors[name] * self._at(name, rows)["logits"] for name in shares)
        return Table(self._at(next(iter(shares)), rows).columns | {"logits": logits})

    def weights(
        self, shares: Shares, learner: SupervisedLearner[Any], is_unseen: bool = False
    ) -> Weights:
        """Return a blend's tensors. With `is_unseen`, it has not seen the validation split."""
        factors, bias = self._sum(shares, learner)
        members = sorted(shares, key=lambda name: (name in self.networks, name))
        weights = {
            "factors": torch.tensor([factors[name] for name in members], dtype=torch.float32)
        }
        weights["bias"] = torch.from_numpy(bias)
        for name in members:
            if name in self.networks:
                weights |= prefixed(f"networks.{name}", read_weights(self.folders[name] / WEIGHTS))
                continue
            arrays = read_weights(paths.fitted_candidate(name, is_unseen))
            weights |= {f"fitted.{name}.{key.replace('.', ':')}": arrays[key] for key in arrays}
        return weights
