"""Weigh the candidates on held-out rows, and save the blend that ships."""

import shutil
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch

from stagework.config.encoder import BLEND
from stagework.config.settings import Settings
from stagework.core import paths
from stagework.core.files import copy_tree, link_or_copy, read_json, write_atomically, write_json
from stagework.core.hashing import file_digest
from stagework.core.log import figure, say
from stagework.devices.chunks import Chunks
from stagework.evaluation.measures import as_metrics, measure_all
from stagework.evaluation.scoring import calibrate, listed_measures, measures_of, score_rows
from stagework.serving.model_card import MODEL_CARD, model_card, validation_section
from stagework.serving.saved import make_learner, save_model
from stagework.serving.weights import read_weights
from stagework.splitting.trained_on import TRAINED_ON, join_trained_on, save_trained_on
from stagework.store.columns import Table
from stagework.store.hdf5 import read_table, write_table
from stagework.store.normaliser import SAVED_ENCODER, Normaliser
from stagework.store.splits import CALIBRATION
from stagework.supervised.candidates.blend import Blend
from stagework.supervised.candidates.folds import validation_chunks
from stagework.supervised.candidates.results import results_of
from stagework.supervised.learner import InputsLearner
from stagework.task import Calibration
from stagework.training.candidates import Candidates, Shares, logits_on
from stagework.training.importance import write_importance
from stagework.training.shares import shares_of
from stagework.training.validation import check_headline

_RETREATS = (0, 0.25, 0.5)  # of the way from the shares of the lowest loss to one member


class Blender:
    def __init__(self, settings: Settings[Any], device: torch.device) -> None:
        self._device = device
        self._examples = read_table(paths.EXAMPLES)
        self._plain = Normaliser.load(paths.NORMALISER)
        terms = {name: array.numpy() for name, array in read_weights(paths.TERMS).items()}
        self._with_terms = replace(self._plain, arrays=self._plain.arrays | terms)
        self._candidates = Candidates(settings, self._plain, device)
        # The network's settings may include a mirroring that validation chose.
        self._settings = replace(settings, sections=self._candidates.sections)
        self._learner = self._new_learner(self._plain)
        check_headline(self._learner)
        self._measures = listed_measures(self._learner, measures_of(self._learner))
        self._headline, self._measure = next(iter(self._measures.items()))

    def _new_learner(self, normaliser: Normaliser) -> InputsLearner[Any]:
        settings = self._settings
        learner = make_learner(settings.task, settings.sections, normaliser, settings.headline)
        return cast(InputsLearner[Any], learner)

    def _open(self, shares: Shares, is_unseen: bool = False) -> tuple[InputsLearner[Any], Blend]:
        """Build a blend that reads the cached embeddings, with a learner that suits it."""
        weights = self._candidates.weights(shares, self._learner, is_unseen)
        reads_terms = any(name.endswith("terms") for name in weights)
        learner = self._new_learner(self._with_terms if reads_terms else self._plain)
        model = Blend(learner, weights)
        model.load_state_dict(weights)
        return learner, model.to(self._device).eval()

    def _chunks(self, split: str, learner: InputsLearner[Any]) -> Chunks:
        table = read_table(paths.CHUNKS / f"{split}.h5")
        return Chunks(learner.input_set.with_texts(table, self._examples), self._device)

    def _judged(self, shares: Shares, rows: np.ndarray) -> tuple[dict[str, float], Calibration]:
        """Return a blend's measures on these examples, and its calibration."""
        held_out = self._candidates.held_out(shares, self._learner)
        results = results_of(self._learner, held_out)
        # The rows that chose a network would make its interval too narrow.
        is_apart = np.isin(results["example"], self._candidates.calibration_rows)
        is_all = not (self._candidates.networks.keys() & shares and is_apart.any())
        sets = {
            "valid": results.take(np.flatnonzero(np.isin(results["example"], rows))),
            CALIBRATION: results.take(np.flatnonzero(is_apart | is_all)),
        }
        sets, calibration = calibrate(self._learner, sets)
        return measure_all(self._measures, sets["valid"]), calibration

    def _no_worse_than_its_members(self, shares: Shares) -> Shares:
        """Move the shares towards the member with the best headline, until the blend matches it."""
        rows, sign = self._candidates.rows(shares), 1 if self._measure.maximise else -1

        def value(tried: Shares) -> float:
            return sign * self._judged(tried, rows)[0][self._headline]

        alone = {name: value({name: 1}) for name in shares}
        best = max(alone, key=alone.__getitem__)
        for step in _RETREATS:
            moved = {n: (1 - step) * share + step * (n == best) for n, share in shares.items()}
            if not value(moved) < alone[best]:
                return {name: round(share, 3) for name, share in moved.items()}
        return {best: 1.0}

    def _test_logits(self, name: str) -> Table:
        if network := self._candidates.networks.get(name):
            learner, model = cast(InputsLearner[Any], network.learner), network.model
        else:
            learner, model = self._open({name: 1})
        return logits_on(learner, model, self._chunks("test", learner))

    def run(self) -> None:
        candidates, task = self._candidates, self._settings.task
        shares = shares_of(candidates) if self._settings.blends else {self._settings.model: 1.0}
        shares = self._no_worse_than_its_members(shares) if len(shares) > 1 else shares
        rows, alone = candidates.rows(candidates.names), {}
        for name in candidates.names:
            values, calibration = self._judged({name: 1}, rows)
            alone[f"candidate.{name}.{self._headline}"] = value = values[self._headline]
            results = results_of(self._learner, self._test_logits(name))
            meta = {"share": shares.get(name, 0), "held_out": figure(value)}
            decided = self._learner.decided(results, calibration)
            write_table(paths.BLEND / f"{name}.h5", Table(decided.columns, meta))
        if self._settings.sections.column_kinds:
            learner, model = self._open(shares, is_unseen=True)
            write_importance(learner, model, self._chunks("valid", learner))

        values, calibration = self._judged(shares, rows)
        learner, model = self._open(shares)
        learner.calibration = calibration
        self._save(learner, model, shares, values, len(rows))
        trained = read_json(paths.TRAINED_VALIDATION).get(task, {})
        metrics = as_metrics(values | alone) | self._of_extra_sets(learner, model)
        progress = {key: trained[key] for key in ("best_epoch", "epochs") if key in trained}
        write_json(paths.VALIDATION, {task: metrics | progress | {"held_out": len(rows)}})
        parts = ", ".join(f"{share:.0%} {name}" for name, share in shares.items())
        score = f"{self._headline} {figure(values[self._headline])}"
        say(f"The model is {parts}, with {score} on {len(rows):,} held-out examples.")

    def _of_extra_sets(self, learner: InputsLearner[Any], model: Blend) -> dict[str, Any]:
        sets = {}
        for name in self._settings.split.extra:
            model.load_encoder(has_embeddings=True, folder=paths.BEST_MODEL)
            chunks = self._chunks(name, learner)
            results = score_rows(learner, model.to(self._device), chunks, measures=self._measures)
            sets[name] = as_metrics(measure_all(self._measures, results))
        return sets

    def _save(
        self,
        learner: InputsLearner[Any],
        model: Blend,
        shares: Shares,
        values: dict[str, float],
        held_out: int,
    ) -> None:
        folder, networks = paths.BEST_MODEL, self._candidates.networks
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for name, saved in model.encoder_folders().items():
            source = self._candidates.folders[name] / SAVED_ENCODER if name else paths.ENCODER
            copy_tree(source, folder / saved, link_or_copy)
        if self._settings.encoder and not model.encoder_folders():  # for its tokenizer
            copy_tree(paths.ENCODER, folder / SAVED_ENCODER, link_or_copy, ["*.safetensors"])

        headline = {"name": self._headline, "maximise": self._measure.maximise}
        facts: dict[str, Any] = {"step": 0, "monitor": headline, "chosen_on_validation": []}
        if networks:
            first = next(iter(networks.values())).card
            facts = {key: first[key] for key in (*facts, "run_id") if key in first}
        splits = {name: paths.CHUNKS / f"{name}.h5" for name in ("train", "valid")}
        facts |= {
            "headline": headline,
            "chunks_sha256": {name: file_digest(path) for name, path in splits.items()},
            "examples": {name: len(read_table(path)) for name, path in splits.items()},
            "shares": shares,
            "held_out": held_out,
            "refitted": bool(self._candidates.refitted & shares.keys()),
            "validation": as_metrics(values),
            "calibration": learner.calibration,
            "trained_on_md5": self._trained_on(shares),
        }
        settings = replace(self._settings, model=BLEND) if self._settings.blends else self._settings
        weights = self._candidates.weights(shares, learner)
        save_model(folder, weights, settings, learner.normaliser, facts)
        card = model_card(folder, validation_section(folder))
        write_atomically(folder / MODEL_CARD, card.encode())

    def _trained_on(self, shares: Shares) -> str | None:
        """Add the validation examples to the record, if a member was refitted on them."""
        sources = [paths.NORMALISER / TRAINED_ON, paths.TRAINED / TRAINED_ON]
        if self._candidates.refitted & shares.keys():
            rows = np.concatenate([table["example"] for table in validation_chunks()])
            save_trained_on(paths.BLEND, self._examples, rows)
            sources.append(paths.BLEND / TRAINED_ON)
        (paths.MODELS / TRAINED_ON).unlink(missing_ok=True)
        return join_trained_on(paths.MODELS, sources)
