"""Verification, from the result columns `embedding`, `identity` and `enrols`.

Each person's enrolment images give a mean embedding. Every other image is a probe, scored against
every person by cosine.
"""

import math
from functools import cached_property, lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from stagework.evaluation.intervals import Resampled
from stagework.evaluation.measures import Measure
from stagework.store.columns import Table

FALSE_ACCEPT_RATES = (0.1, 0.01, 0.001)
_RANKS = (1, 10)
_MAXIMISED = {
    "eer": False,
    **{f"frr_at_far_{rate}": False for rate in FALSE_ACCEPT_RATES},
    **{f"rank_{rank}": True for rank in _RANKS},
    "separation": True,
}


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)


def probes(results: Table) -> np.ndarray:
    identity, enrols = results["identity"], results["enrols"]
    return np.flatnonzero(~enrols & np.isin(identity, identity[enrols]))


class Trials:
    """Every probe against every person. The scores are sorted once, for all resamples."""

    def __init__(self, results: Table) -> None:
        embeddings, identity = _unit(results["embedding"]), results["identity"]
        self.enrolments, self.probes = np.flatnonzero(results["enrols"]), probes(results)
        people, self.enrolled = np.unique(identity[self.enrolments], return_inverse=True)
        sums = np.zeros((len(people), embeddings.shape[1]))
        np.add.at(sums, self.enrolled, embeddings[self.enrolments])
        self.scores = embeddings[self.probes] @ _unit(sums).T  # (probes, people)
        self.own = np.searchsorted(people, identity[self.probes])
        self.genuine = self.scores[np.arange(len(self.own)), self.own]

    @cached_property
    def _rivals(self) -> np.ndarray:
        """The people who rank with a probe's own or above. So a tie counts against it."""
        return (self.scores >= self.genuine[:, None]).astype(np.float32)

    @cached_property
    def _squares(self) -> np.ndarray:
        return np.square(self.scores)

    @cached_property
    def _falling(self) -> tuple[np.ndarray, ...]:
        """Each score's probe and person, whether it is genuine, and whether the next is lower."""
        order = np.argsort(-self.scores, None)
        probe, person = (own.astype(np.int32) for own in np.divmod(order, self.scores.shape[1]))
        is_last = np.diff(self.scores.ravel()[order], append=-np.inf) < 0
        return probe, person, self.own[probe] == person, is_last

    def ranks(self, present: np.ndarray | None = None) -> np.ndarray:
        present = np.ones(self.scores.shape[1]) if present is None else present
        return self._rivals @ present.astype(np.float32)

    def error_rates(
        self, counts: np.ndarray, present: np.ndarray, share: float = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The false accept and reject rates, as the threshold falls through a share of the scores.

        `counts` has how often each probe is drawn, and `present` whether each person is.
        """
        end = math.ceil(share * self.scores.size)
        probe, person, is_genuine, is_last = (own[:end] for own in self._falling)
        weights, total = counts.take(probe) * present.take(person), counts.sum()
        right, accepted = (
            np.append(0, own.cumsum()[is_last]) for own in (weights * is_genuine, weights)
        )
        impostors = total * (present.sum() - 1)
        return 1 - (impostors - accepted + right) / impostors, (total - right) / total

    def measure(self, counts: np.ndarray, present: np.ndarray) -> dict[str, float]:
        if not counts.any() or present.sum() < 2:
            return {}
        # The lowest scores matter to no measure, unless the model is poor.
        for share in (0.13, 0.6, 1.0):
            accepts, rejects = self.error_rates(counts, present, share)
            if accepts[-1] > max(rejects[-1], FALSE_ACCEPT_RATES[0] + 1e-12):
                break
        nearest = -1 - np.abs(accepts - rejects)[::-1].argmin()
        within = np.searchsorted(accepts, np.add(FALSE_ACCEPT_RATES, 1e-12), "right") - 1
        ranks = self.ranks(present)
        values = [
            (accepts[nearest] + rejects[nearest]) / 2,
            *rejects[within],
            *(np.average(ranks <= rank, weights=counts) for rank in _RANKS),
            self._separation(counts, present),
        ]
        return dict(zip(_MAXIMISED, map(float, values), strict=True))

    def _separation(self, counts: np.ndarray, present: np.ndarray) -> float:
        """How many deviations lie between genuine and impostor scores.

        Unlike an error rate on a few people, it goes on moving once they are all told apart.
        """
        genuine = np.array([counts @ self.genuine, counts @ self.genuine**2])
        whole = np.array([counts @ (own @ present) for own in (self.scores, self._squares)])
        sizes = counts.sum() * np.array([1, present.sum() - 1])
        means, squares = np.stack([genuine, whole - genuine], 1) / sizes
        return float((means[0] - means[1]) / np.sqrt((squares - means**2).clip(0).mean() + 1e-12))

    def whole(self) -> tuple[np.ndarray, np.ndarray]:
        """The `counts` and `present` of the results themselves."""
        return np.ones(len(self.scores), np.int64), np.ones(self.scores.shape[1], np.int64)


_trials = WeakKeyDictionary[Table, Trials]()


def trials(results: Table) -> Trials:
    if results not in _trials:
        _trials[results] = Trials(results)
    return _trials[results]


@lru_cache(1)  # every measure asks for the same table's
def _measured(results: Table) -> dict[str, float]:
    if isinstance(results, Resampled):
        found, drawn = trials(results.origin), np.bincount(results.rows, None, len(results.origin))
        times = np.zeros(found.scores.shape[1], np.int64)
        times[found.enrolled] = drawn[found.enrolments]
        # If people are drawn whole, their mean embeddings stay, and only the weights change.
        if np.array_equal(times[found.enrolled], drawn[found.enrolments]):
            present = np.sign(times)
            return found.measure(drawn[found.probes] * present[found.own], present)
    return (found := trials(results)).measure(*found.whole())


def verification_measures() -> dict[str, Measure]:
    def measure(name: str) -> Measure:
        return Measure(
            lambda results: _measured(results).get(name, math.nan),
            _MAXIMISED[name],
            is_share=name != "separation",
        )

    return {name: measure(name) for name in _MAXIMISED}
