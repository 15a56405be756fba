"""A target as the fitted candidates see it: columns of numbers, and a loss in NumPy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, special

from stagework.store.labels import UNKNOWN_MARK

_MOST_VALUES = 1_000_000  # logits that a scale is fitted to
_SCALES = (1e-3, 100.0)


@dataclass(frozen=True)
class Problem:
    kind: str  # class, multilabel or number
    outputs: int
    mean: float = 0
    deviation: float = 1

    @classmethod
    def of(cls, facts: dict[str, Any]) -> "Problem":
        scale = facts.get("label_mean", 0), facts.get("label_deviation", 1)
        return cls(facts.get("label_kind", "class"), len(facts.get("labels", [])) or 1, *scale)

    @property
    def is_binary(self) -> bool:
        """Whether one logit serves, that of the second class against the first."""
        return self.kind == "class" and self.outputs == 2

    @property
    def is_softmax(self) -> bool:
        return self.kind == "class" and not self.is_binary

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """Return a column for each logit that is fitted. An unknown label is NaN."""
        if self.kind == "class":
            return np.equal.outer(labels, range(self.is_binary, self.outputs)).astype(np.float32)
        if self.kind == "multilabel":
            return np.where(labels == UNKNOWN_MARK, np.nan, labels).astype(np.float32)
        scaled = (labels - self.mean) / self.deviation
        return scaled.reshape(len(labels), -1).astype(np.float32)

    def losses(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        logits = logits.astype(np.float64)
        if self.kind == "number":
            return np.asarray(np.square(logits - targets).sum(1))
        if self.is_softmax:
            return np.asarray(-(special.log_softmax(logits, 1) * targets).sum(1))
        return np.asarray(np.nansum(np.logaddexp(0, logits) - logits * targets, 1))

    def loss(self, logits: np.ndarray, targets: np.ndarray) -> float:
        return float(self.losses(logits, targets).mean())

    def as_outputs(self, values: np.ndarray) -> np.ndarray:
        """Give the first of two classes its logit of zero, along the last axis."""
        padding = [(0, 0)] * (values.ndim - 1) + [(int(self.is_binary), 0)]
        return np.pad(values, padding).astype(np.float32)

    def from_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[..., 1:] - outputs[..., :1] if self.is_binary else outputs

    def rescaling(self, scores: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
        """Fit the scale and the shifts that turn held-out scores into logits (Platt 1999).

        A softmax gets no shifts, since its many classes would each have few examples.
        """
        width = scores.shape[1]
        if self.kind == "number":
            return 1.0, np.zeros(width)
        step = -(-scores.size // _MOST_VALUES)
        scores, targets = scores[::step].astype(np.float64), targets[::step]
        # Without this doubt, examples that are all right would ask for an infinite scale.
        targets = targets + (1 / (width if self.is_softmax else 2) - targets) / (len(scores) + 2)

        def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
            scale, common, shifts = values[0], values[1], values[2:]
            logits = scale * scores + common + shifts
            errors = special.softmax(logits, 1) if self.is_softmax else special.expit(logits)
            errors = np.nan_to_num(errors - targets)
            by_shift = errors.sum(0) + shifts
            penalty = (shifts @ shifts + common**2 / 4) / 2
            gradient = [np.vdot(errors, scores), errors.sum() + common / 4, *by_shift]
            return self.losses(logits, targets).sum() + penalty, np.array(gradient)

        bounds = [_SCALES, *[(0, 0) if self.is_softmax else (None, None)] * (1 + width)]
        start = np.append(1, np.zeros(1 + width))
        best = optimize.minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds).x
        return float(best[0]), best[1] + best[2:]
