"""Weigh a task's candidates on the validation split, and save the blend that ships."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from stagework.config import registry
from stagework.config.settings import BLEND, Settings
from stagework.core import paths
from stagework.core.files import write_atomically, write_json
from stagework.core.hashing import file_digest
from stagework.core.log import figure, say
from stagework.devices.chunks import Chunks
from stagework.evaluation.measures import as_metrics, measure_all
from stagework.evaluation.scoring import (
    calibrate,
    listed_measures,
    map_batches,
    measures_of,
    open_chunks,
    score_rows,
)
from stagework.pretrained.model import encoders_of
from stagework.serving.model_card import MODEL_CARD, model_card, validation_section
from stagework.serving.saved import WEIGHTS, make_learner, read_card, save_model
from stagework.serving.weights import Weights, plain_weights, read_weights
from stagework.splitting.trained_on import TRAINED_ON, join_trained_on, save_trained_on
from stagework.store.columns import Table
from stagework.store.hdf5 import read_table, write_table
from stagework.store.input_keys import prefixed, unprefixed
from stagework.store.normaliser import SAVED_ENCODER, Normaliser
from stagework.store.splits import CALIBRATION
from stagework.supervised.learner import SupervisedLearner
from stagework.task import Calibration
from stagework.training.importance import write_importance
from stagework.training.shares import choose_shares
from stagework.training.validation import check_headline

_MOST_VALIDATION_ROWS = 30_000


@dataclass(frozen=True)
class Candidate:
    weights: Weights
    unseen: Weights  # a version that has not seen the validation rows, which may be the same


class Blender:
    def __init__(self, settings: Settings[Any], device: torch.device) -> None:
        self._settings = settings
        self._device = device
        normaliser = Normaliser.load(paths.NORMALISER)
        learner = make_learner(settings.task, settings.sections, normaliser, settings.headline)
        self._learner = cast(SupervisedLearner[Any], learner)
        self._measures = listed_measures(learner, measures_of(learner))
        check_headline(learner)
        names = ("valid", "test", CALIBRATION)
        self._chunks = {
            name: open_chunks(name, learner, device)
            for name in names
            if (paths.CHUNKS / f"{name}.h5").exists()
        }
        count = len(self._chunks["valid"].table)
        self._valid_rows = np.arange(0, count, count // _MOST_VALIDATION_ROWS + 1)
        self._candidates = self._load_candidates()

    def _load_candidates(self) -> dict[str, Candidate]:
        sections, candidates = self._settings.sections, {}
        for name in sections.fitted_models:
            versions = (paths.fitted_candidate(name, is_unseen) for is_unseen in (False, True))
            weights = [read_weights(path) for path in versions if path.exists()]
            named = [{key.replace(".", ":"): own[key] for key in own} for own in weights]
            candidates[name] = Candidate(named[0], named[-1])
        if self._settings.model in {BLEND, sections.network} - registry.custom("models").keys():
            trained = read_weights(paths.TRAINED_BEST / WEIGHTS)
            network = unprefixed(f"candidates.{sections.network}", trained)
            candidates[sections.network] = Candidate(network, network)
        return dict(sorted(candidates.items()))

    def _model(self, shares: Mapping[str, float], is_unseen: bool = False) -> nn.Module:
        weights = {"shares": torch.tensor(list(shares.values()), dtype=torch.float32)}
        for name in shares:
            candidate = self._candidates[name]
            weights |= prefixed(
                f"candidates.{name}", candidate.unseen if is_unseen else candidate.weights
            )
        model = self._learner.build(BLEND)
        model.load_state_dict(weights)
        return model.to(self._device).eval()

    def _validated(self, shares: Mapping[str, float]) -> tuple[dict[str, float], Calibration]:
        """Return the validation measures and the calibration of a blend."""
        learner, chunks = self._learner, self._chunks
        results = {
            "valid": score_rows(
                learner, self._model(shares, True), chunks["valid"], self._valid_rows
            )
        }
        if CALIBRATION in chunks:
            results[CALIBRATION] = score_rows(learner, self._model(shares), chunks[CALIBRATION])
        sets, calibration = calibrate(learner, results)
        return measure_all(self._measures, sets["valid"]), calibration

    def _shares(self) -> dict[str, float]:
        if self._settings.model in registry.custom("models"):
            return {}
        if self._settings.model != BLEND:
            return {self._settings.model: 1.0}
        learner, chunks, rows = self._learner, self._chunks["valid"], self._valid_rows
        models = {name: self._model({name: 1}, is_unseen=True) for name in self._candidates}

        def logits_of(batch: np.ndarray) -> dict[str, Tensor]:
            inputs = learner.inputs(chunks, batch, None)
            return {"logits": torch.stack([model(inputs) for model in models.values()], -1)}

        logits = torch.from_numpy(map_batches(learner, chunks, rows, logits_of)["logits"])
        truth = learner.target.truth(Chunks(chunks.table, torch.device("cpu")), rows)
        objective = learner.target.objectives()[learner.target.default_objectives[0]]

        def losses_of(shares: np.ndarray) -> np.ndarray:
            losses = objective.compute(logits @ torch.tensor(shares).float(), truth)
            return losses.reshape(len(rows), -1).mean(1).double().numpy()

        shares = zip(models, choose_shares(losses_of, len(models)).tolist(), strict=True)
        return {name: share for name, share in shares if share}

    def run(self) -> None:
        """Score the candidates, and replace the best model unless it is a network alone."""
        learner, headline = self._learner, next(iter(self._measures))
        shares, validation = self._shares(), {}
        for name in self._candidates:
            values, calibration = self._validated({name: 1})
            validation[name] = values[headline]
            results = score_rows(learner, self._model({name: 1}), self._chunks["test"])
            meta = {"share": shares.get(name, 0), "validation": figure(values[headline])}
            write_table(
                paths.BLEND / f"{name}.h5",
                Table(learner.decided(results, calibration).columns, meta),
            )
        if shares:
            write_importance(learner, self._model(shares, True), self._chunks["valid"])
        if shares and self._settings.model != self._settings.sections.network:
            values, calibration = self._validated(shares)
            self._save(shares, values, calibration)
            others = {f"candidate.{name}.{headline}": value for name, value in validation.items()}
            write_json(paths.VALIDATION, {self._settings.task: as_metrics(values | others)})
            parts = ", ".join(f"{share:.0%} {name}" for name, share in shares.items())
            say(
                f"The model is {parts}, with a validation {headline} of {figure(values[headline])}."
            )

    def _save(
        self, shares: dict[str, float], values: dict[str, float], calibration: Calibration
    ) -> None:
        folder, (name, measure) = paths.BEST_MODEL, next(iter(self._measures.items()))
        headline = {"name": name, "maximise": measure.maximise}
        facts: dict[str, Any] = {"step": 0, "headline": headline, "monitor": headline}
        if folder.exists():
            facts = {key: value for key, value in read_card(folder).items() if key in facts}
            shutil.rmtree(folder)
        splits = {name: paths.CHUNKS / f"{name}.h5" for name in ("train", "valid")}
        facts |= {
            "chunks_sha256": {name: file_digest(path) for name, path in splits.items()},
            "examples": {name: len(read_table(path)) for name, path in splits.items()},
            "shares": shares,
            "validation": as_metrics(values),
            "calibration": calibration,
            "trained_on_md5": self._trained_on(shares),
            "chosen_on_validation": [],
        }
        model = self._model(shares)
        weights = encoders_of(model).save_encoder(
            plain_weights(model.state_dict()), folder / SAVED_ENCODER
        )
        save_model(folder, weights, self._settings, self._learner.normaliser, facts)
        write_atomically(
            folder / MODEL_CARD, model_card(folder, validation_section(folder)).encode()
        )

    def _trained_on(self, shares: Mapping[str, float]) -> str | None:
        """Add the validation examples to the record, if a candidate was fitted to them too."""
        sources = [paths.NORMALISER / TRAINED_ON, paths.TRAINED / TRAINED_ON]
        if any(
            self._candidates[name].weights is not self._candidates[name].unseen for name in shares
        ):
            save_trained_on(
                paths.BLEND, read_table(paths.EXAMPLES), self._chunks["valid"].table["example"]
            )
            sources.append(paths.BLEND / TRAINED_ON)
        (paths.MODELS / TRAINED_ON).unlink(missing_ok=True)
        return join_trained_on(paths.MODELS, sources)
