"""A linear map that shrinks the directions in which one person's images differ."""

import numpy as np

from stagework.store.columns import Table
from stagework.targets.identities.measures import verification_measures

_SHRINKAGES = (1.0, 0.9, 0.7, 0.4, 0.1)  # 1 leaves the features as they are


def fit_whitening(
    train: np.ndarray, truth: Table, valid: np.ndarray, valid_truth: Table
) -> tuple[np.ndarray, float]:
    """Whiten the covariance within people, shrunk towards a sphere as far as validation prefers.

    Return the matrix, and the validation split's `separation` with it.
    """
    person = np.unique(truth["identity"], return_inverse=True)[1]
    sums = np.zeros((person.max() + 1, train.shape[1]))
    np.add.at(sums, person, train)
    within = train - (sums / np.bincount(person)[:, None])[person]
    variances, axes = np.linalg.eigh(within.T @ within)
    variances = variances.clip(0) / max(variances.mean(), 1e-12)

    def scales(shrinkage: float) -> np.ndarray:
        return (shrinkage + (1 - shrinkage) * variances) ** -0.5

    measure, turned = verification_measures()["separation"], valid @ axes
    separations = [
        measure.compute(Table({"embedding": turned * scales(shrinkage), **valid_truth.columns}))
        for shrinkage in _SHRINKAGES
    ]
    best = int(np.nan_to_num(separations).argmax())
    return ((axes * scales(_SHRINKAGES[best])) @ axes.T).astype(np.float32), separations[best]
