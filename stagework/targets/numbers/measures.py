"""Measures for a number, and its 90% interval by split conformal prediction."""

import numpy as np

from stagework.evaluation.measures import Measure
from stagework.store.columns import Table

FEWEST_RESIDUALS = 9


def residuals(results: Table) -> np.ndarray:
    return results["label"] - results["value"]


def rmse(results: Table) -> float:
    return float(np.sqrt(np.square(residuals(results)).mean()))


def mae(results: Table) -> float:
    return float(np.abs(residuals(results)).mean())


def r2(results: Table) -> float:
    return 1 - rmse(results) ** 2 / results["label"].var() if np.ptp(results["label"]) else np.nan


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else np.nan


def _ranks(values: np.ndarray) -> np.ndarray:
    """Rank the values. Equal ones share the mean of their ranks."""
    _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[place]


def pearson(results: Table) -> float:
    return _correlation(results["label"], results["value"])


def spearman(results: Table) -> float:
    return _correlation(_ranks(results["label"]), _ranks(results["value"]))


def is_covered(results: Table) -> np.ndarray:
    return (results["low"] <= results["label"]) & (results["label"] <= results["high"])


def coverage(results: Table) -> float:
    """Return the share of labels inside their interval, or NaN if there is no interval."""
    return float(is_covered(results).mean()) if np.isfinite(results["low"]).all() else np.nan


MEASURES = {
    "rmse": Measure(rmse, maximise=False),
    "mae": Measure(mae, maximise=False),
    "r2": Measure(r2, limits=(-np.inf, 1)),
    "pearson": Measure(pearson, limits=(-1, 1)),
    "spearman": Measure(spearman, limits=(-1, 1)),
    "coverage": Measure(coverage, has_direction=False, is_share=True),
}


def half_width(residuals: np.ndarray) -> float | None:
    """Return the ⌈0.9(n + 1)⌉-th smallest of n held-out errors, or None if there are too few."""
    rank = -(-9 * (len(residuals) + 1) // 10)
    width = np.sort(np.abs(residuals))[rank - 1] if rank <= len(residuals) else np.nan
    return float(width) if np.isfinite(width) else None


def bounds(values: np.ndarray, width: float | None) -> dict[str, np.ndarray]:
    reach = np.inf if width is None else width
    return {"low": values - reach, "high": values + reach}
