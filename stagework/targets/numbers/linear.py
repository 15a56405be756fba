"""Ridge regression from scikit-learn, with its penalty chosen on validation."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge

from stagework.core.log import figure
from stagework.store.columns import Table
from stagework.targets.classes.linear import Scorer
from stagework.targets.numbers.measures import bounds, half_width

_SPARSE_PENALTIES = (100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1)
_DENSE_PENALTIES = (1e6, 1e5, 3e4, 1e4, 3e3, 1e3, 300.0, 100.0, 10.0, 1.0)


def fit_linear(
    train: Any, truth: Table, valid: Any, valid_truth: Table, headline: str | None = None
) -> tuple[Scorer, str]:
    mean, scale = truth["label"].mean(), truth["label"].std() or 1.0

    def values(model: Ridge, features: Any) -> np.ndarray:
        return model.predict(features).astype(np.float64) * scale + mean

    fits = []
    for penalty in _SPARSE_PENALTIES if sparse.issparse(train) else _DENSE_PENALTIES:
        model = Ridge(penalty, tol=1e-3, max_iter=200).fit(train, (truth["label"] - mean) / scale)
        residuals = valid_truth["label"] - values(model, valid)
        fits.append((float(np.sqrt(np.square(residuals).mean())), model, half_width(residuals)))
        if len(fits) > 2 and fits[-1][0] > fits[-2][0] > fits[-3][0] < fits[0][0]:
            break  # past the best
    error, best, width = min(fits, key=lambda fit: fit[0])

    def score(features: Any, truth: Table) -> dict[str, np.ndarray]:
        predicted = values(best, features)
        return {"label": truth["label"], "value": predicted, **bounds(predicted, width)}

    return score, f"ridge regression (alpha = {best.alpha:g}, validation rmse {figure(error)})"
