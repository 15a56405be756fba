"""Verification, from the result columns `embedding`, `identity` and `enrols`.

Each person's enrolment images give a mean embedding. Every other image is a probe, scored against
every person by cosine.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from functools import cached_property, lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from stagework.evaluation.intervals import Resampled
from stagework.evaluation.measures import Measure
from stagework.store.columns import Table

FALSE_ACCEPT_RATES = (0.1, 0.01, 0.001)
_RANKS = (1, 10)
_BLOCK = 1024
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
        self.true_person = np.searchsorted(people, identity[self.probes])
        self.genuine = self.scores[np.arange(len(self.true_person)), self.true_person]

    @cached_property
    def _rivals(self) -> np.ndarray:
        """Marks the people who score as high as a probe's true person, so a tie is a miss."""
        return (self.scores >= self.genuine[:, None]).astype(np.float32)

    @cached_property
    def _squares(self) -> np.ndarray:
        return np.square(self.scores)

    @cached_property
    def _falling(self) -> tuple[np.ndarray, ...]:
        """Sort the scores, highest first.

        Return each one's probe and person, the genuine ones' places, and how many scores each
        threshold accepts.
        """
        order = np.argsort(-self.scores, None)
        probe, person = np.divmod(order, self.scores.shape[1])
        ends = np.flatnonzero(np.diff(self.scores.ravel()[order], prepend=np.inf, append=-np.inf))
        return probe, person, np.flatnonzero(self.true_person[probe] == person), ends

    def ranks(self, present: np.ndarray | None = None) -> np.ndarray:
        present = np.ones(self.scores.shape[1]) if present is None else present
        return self._rivals @ present.astype(np.float32)

    def _rates(
        self, counts: np.ndarray, present: np.ndarray
    ) -> Callable[[int], tuple[float, float]]:
        """Return a function from a threshold's number to its false accept and reject rates.

        `counts` has how often each probe is drawn, and `present` whether each person is.
        """
        probe, person, genuine, ends = self._falling
        weights = counts.astype(np.int32).take(probe) * present.astype(np.int32).take(person)
        # Sums of blocks, since a running sum over every score would take most of the time.
        blocks = np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK), dtype=np.int64)
        before, right = (np.append(0, counts.cumsum()) for counts in (blocks, weights[genuine]))
        impostors = right[-1] * (present.sum() - 1)

        def rates(threshold: int) -> tuple[float, float]:
            block, rest = divmod(end := ends[threshold], _BLOCK)
            accepted = before[block] + weights[end - rest : end].sum()
            hits = right[genuine.searchsorted(end)]
            return 1 - (impostors - accepted + hits) / impostors, (right[-1] - hits) / right[-1]

        return rates

    def error_curve(self) -> np.ndarray:
        """Return both rates at the curve's corners, on either side of each genuine score."""
        *_, genuine, ends = self._falling
        after = ends.searchsorted(genuine, "right")
        corners = np.unique([0, *(after - 1), *after, len(ends) - 1])
        return np.transpose(list(map(self._rates(*self.whole()), corners)))

    def measure(self, counts: np.ndarray, present: np.ndarray) -> dict[str, float]:
        if not counts.any() or present.sum() < 2:
            return {}
        rates, thresholds = self._rates(counts, present), range(len(self._falling[-1]))
        crossing = bisect_left(thresholds, 0, key=lambda number: np.subtract(*rates(number)))
        nearest = min(map(rates, (crossing, crossing - 1)), key=lambda pair: abs(pair[0] - pair[1]))
        within = (
            bisect_right(thresholds, rate + 1e-12, key=lambda number: rates(number)[0]) - 1
            for rate in FALSE_ACCEPT_RATES
        )
        ranks = self.ranks(present)
        values = [
            sum(nearest) / 2,
            *(rates(number)[1] for number in within),
            *(np.average(ranks <= rank, weights=counts) for rank in _RANKS),
            self._separation(counts, present),
        ]
        return dict(zip(_MAXIMISED, map(float, values), strict=True))

    def _separation(self, counts: np.ndarray, present: np.ndarray) -> float:
        """Return how many standard deviations lie between genuine and impostor scores.

        Unlike an error rate on a few people, it goes on moving once they are all told apart.
        """
        genuine = np.array([counts @ self.genuine, counts @ self.genuine**2])
        whole = np.array([counts @ (values @ present) for values in (self.scores, self._squares)])
        sizes = counts.sum() * np.array([1, present.sum() - 1])
        means, squares = np.stack([genuine, whole - genuine], 1) / sizes
        return float((means[0] - means[1]) / np.sqrt((squares - means**2).clip(0).mean() + 1e-12))

    def whole(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the `counts` and `present` of the results themselves."""
        return np.ones(len(self.scores), np.int64), np.ones(self.scores.shape[1], np.int64)


_trials = WeakKeyDictionary[Table, Trials]()


def trials(results: Table) -> Trials:
    if results not in _trials:
        _trials[results] = Trials(results)
    return _trials[results]


@lru_cache(1)  # every measure asks for the same table's
def _measured(results: Table) -> dict[str, float]:
    if isinstance(results, Resampled):
        scored = trials(results.origin)
        drawn = np.bincount(results.rows, None, len(results.origin))
        times = np.zeros(scored.scores.shape[1], np.int64)
        times[scored.enrolled] = drawn[scored.enrolments]
        # If people are drawn whole, their mean embeddings stay, and only the weights change.
        if np.array_equal(times[scored.enrolled], drawn[scored.enrolments]):
            present = np.sign(times)
            return scored.measure(drawn[scored.probes] * present[scored.true_person], present)
    return (scored := trials(results)).measure(*scored.whole())


def verification_measures() -> dict[str, Measure]:
    def measure(name: str) -> Measure:
        return Measure(
            lambda results: _measured(results).get(name, math.nan),
            _MAXIMISED[name],
            is_share=name != "separation",
        )

    return {name: measure(name) for name in _MAXIMISED}
