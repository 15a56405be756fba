"""Choose the shares of a blend's candidates from their losses on held-out rows."""

from collections.abc import Callable
from functools import cache

import numpy as np

from stagework.training.candidates import Candidates, Shares

_STEPS = 20  # each resample's shares are multiples of one over this
_RESAMPLES = 30
_LEAST_SHARE = 0.08  # a smaller one is not worth running at prediction
_LEAST_GAIN = 0.0005  # the part of the best candidate's loss that a blend must save
_FEWEST_TELLING_ROWS = 30


def shares_of(candidates: Candidates) -> Shares:
    """Choose on the most rows that can tell: networks have held out only the validation split.

    Where a few of its rows make up the loss, the fitted candidates keep the proportions that
    cross-validation gave them.
    """
    options = [{name: 1.0} for name in candidates.fitted]
    if not candidates.networks:
        return _mixed(candidates, options)
    scores, targets = candidates.scores(candidates.names, candidates.rows(candidates.names))
    losses = candidates.problem.losses(scores.mean(-1), targets)
    if losses.sum() ** 2 < _FEWEST_TELLING_ROWS * (losses @ losses):  # Kish's effective size
        options = [_mixed(candidates, options)]
    return _mixed(candidates, [*options, *({name: 1.0} for name in candidates.networks)])


def _mixed(candidates: Candidates, options: list[Shares]) -> Shares:
    """Return the best mix of some blends, as shares of their members."""
    names = [name for option in options for name in option]
    members = np.array([[option.get(name, 0) for name in names] for option in options])
    scores, targets = candidates.scores(names, candidates.rows(names))

    def losses_of(shares: np.ndarray) -> np.ndarray:
        return candidates.problem.losses(scores @ (shares @ members), targets)

    shares = _tidied(choose_shares(losses_of, len(options)) @ members)
    return {name: share for name, share in zip(names, shares.tolist(), strict=True) if share}


def _tidied(shares: np.ndarray) -> np.ndarray:
    shares = np.where(shares < _LEAST_SHARE, 0, shares)
    shares = (shares / shares.sum()).round(2)
    shares[shares.argmax()] += 1 - shares.sum()
    return shares.round(2)


def choose_shares(losses_of: Callable[[np.ndarray], np.ndarray], count: int) -> np.ndarray:
    """Return shares that add up to one. `losses_of` gives each row's loss under some shares.

    The best shares are averaged over resamples of the rows (Caruana et al. 2004), so that a few
    extreme rows cannot decide them.
    """
    singles = np.eye(count, dtype=int)
    losses_at = cache(lambda steps: losses_of(np.array(steps) / _STEPS))
    alone = [losses_at(tuple(_STEPS * single)) for single in singles]
    best, rows = int(np.argmin(np.mean(alone, 1))), len(alone[0])

    def descend(times: np.ndarray) -> np.ndarray:
        """Move one step from a candidate to another while that lowers the loss."""
        steps = _STEPS * singles[best]
        while True:
            moved = (steps + gain - loss for gain in singles for loss in singles[steps > 0])
            lowest = min([steps, *moved], key=lambda option: times @ losses_at(tuple(option)))
            if lowest is steps:
                return steps
            steps = lowest

    resamples = np.random.default_rng(0).multinomial(rows, np.full(rows, 1 / rows), _RESAMPLES)
    shares = _tidied(np.mean(list(map(descend, resamples)), 0) / _STEPS)
    is_gain = losses_of(shares).mean() < alone[best].mean() - _LEAST_GAIN * abs(alone[best].mean())
    return shares if is_gain else singles[best].astype(float)
