"""Run a blend of only linear models and trees in NumPy, since torch takes seconds to import."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from stagework.config import registry
from stagework.config.stored import stored_sections
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.inputs.input import Arrays, InputSet
from stagework.inputs.number.input import RANK, SCORE
from stagework.serving.card import CARD, WEIGHTS, check_files
from stagework.store.batching import batches_in_order
from stagework.store.columns import Table
from stagework.store.input_keys import unprefixed
from stagework.store.normaliser import Normaliser
from stagework.supervised.candidates.features import PARTS, Features, part_of
from stagework.supervised.predictor import Examples, Network, chunk_rows
from stagework.supervised.table.pairs import combined, numbers_of
from stagework.targets.classes.calibration import calibrated_columns
from stagework.targets.labels import load_labels
from stagework.targets.multilabel.labels import MultiLabels
from stagework.targets.numbers.labels import NumberLabels
from stagework.targets.numbers.measures import bounds

_ROWS_IN_TREES = 64  # at a time, so that their nodes stay in the processor's cache


def is_fitted_only(folder: Path, card: dict[str, Any]) -> bool:
    """Whether the model has no network, no encoder and no code of its own."""
    if not card.get("shares", {"": 1}).keys() <= {"linear", "trees"}:
        return False
    check_files(folder, card)
    with safetensors.safe_open(folder / WEIGHTS, "numpy") as file:
        names = list(file.keys())
    is_own = any((folder / paths.CUSTOM / kind).exists() for kind in ("tasks", "models"))
    return not is_own and not any(name.endswith("embedding") for name in names)


class FittedNetwork(Network):
    batch_size = 256

    def __init__(self, folder: Path, card: dict[str, Any]) -> None:
        normaliser, task = Normaliser.load(folder), card["settings"]["task"]
        self.settings = stored_sections(card["settings"], folder / CARD)
        self.facts, self.labels = normaliser.facts, load_labels(normaliser.facts)
        self.inputs = InputSet.load(self.settings, normaliser, per_position=False)
        self.calibration = card.get("calibration", {})
        preprocessor = registry.task_part(task, "Preprocessor")(self.settings)
        self._transform = preprocessor.make_transform(normaliser)
        stored = safetensors.numpy.load_file(folder / WEIGHTS)
        self._weights = weights = {name.replace(":", "."): stored[name] for name in stored}
        self._members = {n: unprefixed(f"fitted.{n}", weights) for n in sorted(card["shares"])}

    def predictions(self, examples: Examples) -> Table:
        table = Table(examples)
        chunks = chunk_rows(self._transform(table))
        wanted = {part_of(name) for name in self._weights} & set(PARTS)
        parts = Features(self.inputs, table, wanted).of(chunks)
        logits = self._weights["bias"]
        for factor, (name, arrays) in zip(
            self._weights["factors"], self._members.items(), strict=True
        ):
            mapped = [parts[part] @ arrays[part] for part in sorted(arrays.keys() & parts)]
            if name == "trees":
                logits = logits + factor * _tree_logits(arrays, chunks, mapped, logits.shape[-1])
            else:
                logits = logits + factor * sum(mapped, arrays["bias"])
        if not np.isfinite(logits).all():
            raise StageworkError("the model's outputs are not finite. Check the input's values.")
        return Table(self._decided(logits.astype(np.float64)) | {"example": chunks["example"]})

    def _decided(self, logits: np.ndarray) -> Arrays:
        labels, calibration = self.labels, self.calibration
        if isinstance(labels, NumberLabels):
            values = logits[:, 0] * labels.deviation + labels.mean
            return {"value": values, **bounds(values, calibration.get("half_width"))}
        if isinstance(labels, MultiLabels):
            shares = np.exp(-np.logaddexp(0, -logits)).astype(np.float32)
            return {"probabilities": shares, "predicted": shares >= labels.thresholds(calibration)}
        shares = np.exp(logits - np.logaddexp.reduce(logits, 1, keepdims=True)).astype(np.float32)
        return calibrated_columns(Table({"probabilities": shares}), calibration, False)


def _tree_logits(trees: Arrays, chunks: Table, encoded: list[Any], outputs: int) -> np.ndarray:
    """Compute what `forest.Trees` computes in torch."""
    columns = [numbers_of([chunks], RANK), *encoded]
    if (pairs := trees.get("pairs")) is not None:
        scores = numbers_of([chunks], SCORE)
        first, second = (scores[:, pairs[:, side].astype(int)] for side in (0, 1))
        columns.append(combined(first, second, pairs))
    features, logits = np.concatenate(columns, 1, dtype=np.float32), []
    of_output = np.equal.outer(range(outputs), trees["output"]).astype(np.float32)
    unfinished = [(trees["depth"] > level).sum() for level in range(trees["depth"].max())]
    for rows in batches_in_order(np.arange(len(features)), None, _ROWS_IN_TREES):
        nodes, starts = trees["root"][:, None].repeat(len(rows), 1), rows * features.shape[1]
        for count in unfinished:
            moving = nodes[:count]
            values = features.take(starts + trees["feature"].take(moving))
            moving[:] = trees["below"].take(2 * moving + (values > trees["threshold"].take(moving)))
        logits.append((of_output @ trees["value"].take(nodes)).T)
    return np.concatenate(logits)
