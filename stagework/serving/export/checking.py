"""Check that the ONNX graph matches the torch model."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from stagework.core.errors import StageworkError
from stagework.inputs.input import Arrays, InputSet
from stagework.store.batching import batches_in_order
from stagework.store.columns import Table
from stagework.supervised.learner import SupervisedLearner
from stagework.targets.labels import RunGraph

TOLERANCE = 1e-4
_LARGEST_STEP = 0.02
_MOST_ROWS = 256


def checked_batches(inputs: InputSet, table: Table, size: int) -> Iterator[np.ndarray]:
    """Yield single rows, and then batches."""
    most = min(len(table), _MOST_ROWS, 4 * size)
    rows = np.linspace(0, len(table) - 1, most).astype(int)
    yield from rows[:8, None]
    yield from batches_in_order(rows, inputs.lengths(table), size)


@torch.no_grad()
def largest_difference(
    learner: SupervisedLearner[Any], model: torch.nn.Module, arrays: Arrays, run: RunGraph
) -> float:
    """Raise unless the graph gives for the arrays what `stagework predict` gives."""
    inputs = learner.inputs_from({name: torch.tensor(array) for name, array in arrays.items()})
    labels = learner.target.labels
    raw = Table(
        {name: values.numpy() for name, values in learner.predict_batch(model, inputs).items()}
    )
    expected, actual = learner.decided(raw, learner.calibration), run(arrays)
    name = next(iter(actual))
    if actual[name].shape != expected[name].shape:
        raise _differs(
            f"its {name} have the shape {list(actual[name].shape)} for {len(raw)} inputs"
        )
    numbers = [
        column
        for column in actual
        if actual[column].dtype.kind == "f" and np.isfinite(expected[column]).all()
    ]
    gaps = np.full(len(raw), 0.0 if numbers else np.nan)
    for column in numbers:
        gaps = np.maximum(
            gaps, np.abs(actual[column] - expected[column]).reshape(len(raw), -1).max(1)
        )
    gaps /= labels.scale
    # A rounding error can take a row across one threshold of one tree, which is a small step.
    gap = float(gaps.max())
    is_step = getattr(model, "has_steps", False) and (gaps > TOLERANCE).sum() <= 1 + len(raw) // 50
    if not gap <= (_LARGEST_STEP if is_step else TOLERANCE):
        raise _differs(f"its {name} differ by {gap:.2g}, and {TOLERANCE:g} is allowed")
    if labels.answers_differ(expected, actual, learner.calibration, 2 * gap + 1e-7):
        raise _differs("it gives other labels")
    return gap


def _differs(how: str) -> StageworkError:
    return StageworkError(
        f"the exported graph does not match the torch model: {how}. Nothing was written. "
        "A model of your own must be free of randomness, and use x.shape[0] for len(x)."
    )
