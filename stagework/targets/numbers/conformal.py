"""A 90% interval around a prediction, by split conformal prediction."""

import numpy as np

FEWEST_RESIDUALS = 9


def half_width(residuals: np.ndarray) -> float | None:
    """The ⌈0.9(n + 1)⌉-th smallest of n held-out errors, or None if there are too few."""
    rank = -(-9 * (len(residuals) + 1) // 10)
    width = np.sort(np.abs(residuals))[rank - 1] if rank <= len(residuals) else np.nan
    return float(width) if np.isfinite(width) else None


def bounds(values: np.ndarray, width: float | None) -> dict[str, np.ndarray]:
    reach = np.inf if width is None else width
    return {"low": values - reach, "high": values + reach}
