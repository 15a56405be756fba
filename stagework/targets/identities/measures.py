"""Verification, from the result columns `embedding`, `identity` and `enrols`.

Each person's enrolment images give a mean embedding. Every other image is a probe, scored against
every person by cosine.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from stagework.evaluation.measures import Measure
from stagework.store.columns import Table

FALSE_ACCEPT_RATES = (0.1, 0.01, 0.001)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)


def probes(results: Table) -> np.ndarray:
    identity, enrols = results["identity"], results["enrols"]
    return np.flatnonzero(~enrols & np.isin(identity, identity[enrols]))


@lru_cache(1)  # every measure asks for the same table's
def trials(results: Table) -> tuple[np.ndarray, np.ndarray]:
    """Give the cosines, shaped (probes, people), and a mask of each probe's own person."""
    embeddings, identity, enrols = (
        _unit(results["embedding"]),
        results["identity"],
        results["enrols"],
    )
    people, person = np.unique(identity[enrols], return_inverse=True)
    sums = np.zeros((len(people), embeddings.shape[1]))
    np.add.at(sums, person, embeddings[enrols])
    rows = probes(results)
    return embeddings[rows] @ _unit(sums).T, identity[rows, None] == people


@lru_cache(1)
def error_rates(results: Table) -> tuple[np.ndarray, np.ndarray]:
    """The false accept and false reject rates, at each threshold in rising order."""
    scores, is_genuine = trials(results)
    genuine, impostor = np.sort(scores[is_genuine]), np.sort(scores[~is_genuine])
    thresholds = np.append(np.unique(scores), np.inf)
    return 1 - np.searchsorted(impostor, thresholds) / len(impostor), np.searchsorted(
        genuine, thresholds
    ) / len(genuine)


def equal_error_rate(results: Table) -> float:
    accepts, rejects = error_rates(results)
    nearest = np.abs(accepts - rejects).argmin()
    return float(accepts[nearest] + rejects[nearest]) / 2


def separation(results: Table) -> float:
    """How many deviations lie between genuine and impostor scores. Unlike an error rate on a few
    people, it goes on moving once they are all told apart."""
    scores, is_genuine = trials(results)
    genuine, impostor = scores[is_genuine], scores[~is_genuine]
    return float(
        (genuine.mean() - impostor.mean()) / np.sqrt((genuine.var() + impostor.var()) / 2 + 1e-12)
    )


def ranks(results: Table) -> np.ndarray:
    """Rank each probe's own person among all people. A tie counts against it."""
    scores, is_genuine = trials(results)
    return (scores >= scores[is_genuine][:, None]).sum(1)


def verification_measures() -> dict[str, Measure]:
    def measure(
        compute: Callable[[Table], float], maximise: bool, is_share: bool = True
    ) -> Measure:
        def where_defined(results: Table) -> float:
            is_genuine = trials(results)[1]
            return compute(results) if is_genuine.any() and not is_genuine.all() else float("nan")

        return Measure(where_defined, maximise, is_share=is_share)

    def rejects_at(rate: float) -> Measure:
        return measure(
            lambda results: error_rates(results)[1][error_rates(results)[0] <= rate + 1e-12].min(),
            False,
        )

    def within(rank: int) -> Measure:
        return measure(lambda results: (ranks(results) <= rank).mean(), True)

    return {
        "eer": measure(equal_error_rate, False),
        **{f"frr_at_far_{rate}": rejects_at(rate) for rate in FALSE_ACCEPT_RATES},
        "rank_1": within(1),
        "rank_10": within(10),
        "separation": measure(separation, True, is_share=False),
    }
