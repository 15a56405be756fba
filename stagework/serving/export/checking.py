"""Holding an exported graph against the torch model."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stagework.core.errors import StageworkError
from stagework.devices.chunks import Chunks
from stagework.serving.export.quiet_runtime import onnxruntime
from stagework.serving.export.runtime import like_batches
from stagework.store.columns import Table
from stagework.supervised.predictor import Arrays
from stagework.targets.answers import target_kind

TOLERANCE = 1e-4
_MOST_ROWS = 256

Run = Callable[[Arrays], Arrays]


def open_graph(path: Path) -> Run:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    inputs, outputs = (
        [own.name for own in side] for side in (session.get_inputs(), session.get_outputs())
    )

    def run(arrays: Arrays) -> Arrays:
        try:
            found = session.run(outputs, {name: arrays[name] for name in inputs})
        except Exception as error:  # onnxruntime's errors share no base
            raise StageworkError(
                f"the exported graph fails on inputs of the shape {list(arrays[inputs[0]].shape)}: "
                f"{' '.join(str(error).split())[:300]} In a model of your own, len(x) fixes a "
                "size, so write x.shape[0]."
            ) from None
        return dict(zip(outputs, found, strict=True))

    return run


def checked_batches(table: Table, size: int) -> Iterator[np.ndarray]:
    """Rows by themselves, and then in batches."""
    most = min(len(table), _MOST_ROWS, 4 * size)
    rows = np.linspace(0, len(table) - 1, most).astype(int)
    yield from rows[:8, None]
    yield from like_batches(table, rows, size)


@torch.no_grad()
def largest_difference(
    learner: Any, model: torch.nn.Module, table: Table, rows: np.ndarray, arrays: Arrays, run: Run
) -> float:
    """Raise unless the graph gives for the arrays what `stagework predict` gives for the rows."""
    kind = target_kind(learner.normaliser.facts)
    if kind == "mask":  # whose windows are not the patches that `inputs` cuts
        inputs = {name: torch.tensor(own) for name, own in arrays.items()}
    else:
        inputs = learner.inputs(Chunks(table, torch.device("cpu")), rows, None)
    raw = Table({name: own.numpy() for name, own in learner.predict_batch(model, inputs).items()})
    expected, found = learner.decided(raw, learner.calibration), run(arrays)
    name = next(iter(found))
    if found[name].shape != expected[name].shape:
        raise _differs(
            f"its {name} have the shape {list(found[name].shape)} for {len(rows)} inputs"
        )
    scale = learner.target.deviation if kind == "number" else 1
    numbers = [
        own for own in found if found[own].dtype.kind == "f" and np.isfinite(expected[own]).all()
    ]
    gap = max(
        (float(np.abs(found[own] - expected[own]).max()) / scale for own in numbers), default=np.nan
    )
    if not gap <= TOLERANCE:
        raise _differs(f"its {name} differ by {gap:.2g}, and {TOLERANCE:g} is allowed")
    if _changed_labels(kind, learner, expected, found, 2 * gap + 1e-7):
        raise _differs("it gives other labels")
    return gap


def _changed_labels(kind: str, learner: Any, expected: Table, found: Arrays, tie: float) -> bool:
    """Where torch's own answer is within rounding of another, either is right."""
    if kind == "multilabel":
        margins = np.abs(expected["probabilities"] - learner.target.thresholds(learner.calibration))
        return bool((margins[found["predicted"] != expected["predicted"]] > tie).any())
    if kind in ("class", "mask"):
        chosen = found["probabilities"].argmax(1)[:, None]
        theirs = np.take_along_axis(expected["probabilities"], chosen, 1)[:, 0]
        return bool((expected["probabilities"].max(1) - theirs > tie).any())
    return False


def _differs(how: str) -> StageworkError:
    return StageworkError(
        f"the exported graph does not match the torch model: {how}. Nothing was written. "
        "A model of your own must be free of randomness, and use x.shape[0] for len(x)."
    )
