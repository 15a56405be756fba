"""Fit boosted trees with LightGBM, and store them as arrays that torch and ONNX can run."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np

from stagework.core.cores import thread_count
from stagework.core.log import progress
from stagework.inputs.input import Arrays
from stagework.store.normaliser import Normaliser
from stagework.supervised.candidates.problem import Problem
from stagework.supervised.table.pairs import combined, possible_pairs

_SHARED: dict[str, Any] = {
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
    "seed": 0,
    "max_depth": 12,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 1.0,
    "min_data_in_bin": 1,
}
_SETTINGS: tuple[dict[str, Any], ...] = (
    {"num_leaves": 48, "min_data_in_leaf": 20, "feature_fraction": 0.5},
    {"num_leaves": 48, "min_data_in_leaf": 5, "feature_fraction": 0.5, "lambda_l2": 20.0},
    {"num_leaves": 16, "min_data_in_leaf": 2, "feature_fraction": 0.3, "bagging_fraction": 1.0},
    {"num_leaves": 6, "min_data_in_leaf": 10, "feature_fraction": 0.5},
    {"num_leaves": 96, "min_data_in_leaf": 5, "feature_fraction": 0.8, "extra_trees": True},
)
_TO_CHOOSE_PAIRS = _SETTINGS[0] | {"num_leaves": 31, "learning_rate": 0.1}
_PAIRED_NUMBERS, _MOST_PAIRS, _LEAST_GAIN_OF_PAIRS = 8, 16, 0.005
_FOLDS = 5
_ROWS_OF_OVERHEAD = 2000
_TUNING_ROWS = 4000  # held-out rows that suffice to choose the settings
# A fit's size is its rows times its logits. Only sizes decide, so every machine does the same.
_LARGEST_BAGGED, _LARGEST_TUNED = 150_000, 400_000
_LEAST_GAIN = 1e-4
_MOST_ROUNDS, _MOST_TREES = 3000, 12_000


@dataclass(frozen=True)
class _Fit:
    boosters: list[lightgbm.Booster]  # one, or one for each of several labels
    logits: np.ndarray  # of the held-out rows


def _logits(fits: list[_Fit]) -> np.ndarray:
    return np.concatenate([fit.logits for fit in fits])


class TreeFitter:
    def __init__(
        self,
        features: np.ndarray,
        targets: np.ndarray,
        problem: Problem,
        train: int,
        positions: np.ndarray,
        is_by_time: bool,
    ) -> None:
        """The first `train` rows are the training split's. `positions` keep a group in one fold."""
        self._features = features
        self._targets = targets
        self._problem = problem
        size = targets.size
        self.is_tuned = size <= _LARGEST_TUNED
        self.is_refitted = self.is_tuned or is_by_time  # otherwise a tenth more rows adds little
        most = _MOST_ROUNDS if self.is_tuned else _MOST_ROUNDS // 3
        trees = _MOST_TREES // 4 if size <= _LARGEST_BAGGED else _MOST_TREES  # of one fit
        self._rounds = min(most, max(trees // targets.shape[1], 100))
        # Trees cost time for each value that they scan, and each has a fixed cost besides.
        work = (size + _ROWS_OF_OVERHEAD * targets.shape[1]) * max(features.shape[1], 20)
        rate = 0.03 if work < 1e6 else 0.06 if work < 4e6 and self.is_tuned else 0.1
        self._tried = _SETTINGS if work < 1e7 else _SETTINGS[::2]
        self._rate = max(rate, min(40 / self._rounds, 0.15))

        folds = (positions * _FOLDS).astype(int)
        self._is_train = np.arange(len(positions)) < train
        self._is_bagged = not is_by_time and size <= _LARGEST_BAGGED and len(set(folds)) == _FOLDS
        self._held_out = (
            [folds == n for n in range(_FOLDS)] if self._is_bagged else [~self._is_train]
        )
        self._tuning = self._held_out[: math.ceil(_TUNING_ROWS / self._held_out[0].sum())]
        self._truth = np.concatenate([targets[marks] for marks in self._tuning])

    def add_pairs(self, scores: np.ndarray, normaliser: Normaliser) -> np.ndarray:
        """Add the most useful pairs of numbers to the features, if the held-out loss falls."""
        plain = self._features

        def tried(pairs: np.ndarray) -> tuple[float, np.ndarray]:
            first, second = (scores[:, pairs[:, side].astype(int)] for side in (0, 1))
            self._features = np.concatenate([plain, combined(first, second, pairs)], 1)
            fits = self._fit_folds(_TO_CHOOSE_PAIRS, self._tuning)
            gains = [booster.feature_importance("gain") for fit in fits for booster in fit.boosters]
            return self._problem.loss(_logits(fits), self._truth), np.sum(gains, 0)

        none = possible_pairs([], normaliser)
        loss, gains = tried(none)
        numbers = np.argsort(-gains[: scores.shape[1]], kind="stable")[:_PAIRED_NUMBERS]
        if len(pairs := possible_pairs(numbers[gains[numbers] > 0].tolist(), normaliser)):
            gains = tried(pairs)[1][plain.shape[1] :]
            pairs = pairs[np.argsort(-gains, kind="stable")[:_MOST_PAIRS]]
            if tried(pairs)[0] < (1 - _LEAST_GAIN_OF_PAIRS) * loss:
                return pairs
        self._features = plain
        return none

    def fit(self) -> tuple[Arrays, Arrays, np.ndarray]:
        """Return the trees that ship, and a version that has not seen the validation rows.

        Then come each row's held-out logits, which are NaN for a row that every fit has seen.
        """
        tried = self._tried if self.is_tuned else (_SETTINGS[0] | {"num_leaves": 127},)
        with progress("Fitting trees", len(tried) + 1) as advance:
            fits = []
            for done, settings in enumerate(tried, 1):
                fits.append(self._fit_folds(settings, self._tuning))
                advance(done, "")
            shipped, unseen, logits = [], [], []
            for place in self._choose(list(map(_logits, fits))):
                settings, stopped = tried[place], fits[place]
                stopped += self._fit_folds(settings, self._held_out[len(stopped) :])
                rounds = np.mean([[b.best_iteration for b in fit.boosters] for fit in stopped], 0)
                logits.append(np.full(self._targets.shape, np.nan))
                for marks, fit in zip(self._held_out, stopped, strict=True):
                    logits[-1][marks] = fit.logits
                if self._is_bagged:
                    shipped += stopped
                    unseen.append(self._fit(settings, self._is_train, None, rounds))
                    continue
                unseen += stopped
                if self.is_refitted:
                    every_row = np.ones_like(self._is_train)
                    stopped = [self._fit(settings, every_row, None, rounds * 1.1)]
                shipped += stopped
        return self._arrays(shipped), self._arrays(unseen), np.mean(logits, 0)

    def _fit_folds(self, settings: dict[str, Any], held_out: list[np.ndarray]) -> list[_Fit]:
        """Fit the folds side by side, which uses the cores far better than one small fit can."""
        threads = min(max(len(held_out), 1), cores := thread_count())
        settings = settings | {"num_threads": cores // threads}
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(lambda marks: self._fit(settings, ~marks, marks), held_out))

    def _choose(self, logits: list[np.ndarray]) -> list[int]:
        """Take the best settings, and the second that lowers the loss most, if any does."""
        truth = self._truth
        best = int(np.argmin([self._problem.loss(values, truth) for values in logits]))
        together = [self._problem.loss((logits[best] + other) / 2, truth) for other in logits]
        second = int(np.argmin(together))
        return [best, second] if together[second] < 0.999 * together[best] else [best]

    def _fit(
        self,
        settings: dict[str, Any],
        fitted: np.ndarray,
        held_out: np.ndarray | None,
        rounds: Sequence[float] | np.ndarray = (),
    ) -> _Fit:
        """Fit on the marked rows. Stop early by `held_out`, or else after each booster's rounds."""
        boosters, logits = [], []
        fewest = min(settings["min_data_in_leaf"], max(int(fitted.sum()) // 20, 1))
        common = _SHARED | {"learning_rate": self._rate} | settings | {"min_data_in_leaf": fewest}
        for number, (objective, labels) in enumerate(self._objectives()):
            # An unknown label has no weight.
            weights, labels = np.isfinite(labels), np.nan_to_num(labels)
            weight = None if weights.all() else weights[fitted].astype(float)
            data = lightgbm.Dataset(self._features[fitted], labels[fitted], weight=weight)
            if held_out is None:
                boosters.append(
                    lightgbm.train(common | objective, data, max(int(rounds[number]), 1))
                )
                continue
            weight = None if weights.all() else weights[held_out].astype(float)
            features = self._features[held_out]
            valid = data.create_valid(features, labels[held_out], weight=weight)
            # Where classes are easy to part, their loss creeps down for ever.
            least_gain = 0 if self._problem.kind == "number" else _LEAST_GAIN
            patience = round(3 / common["learning_rate"])
            stop = lightgbm.early_stopping(patience, verbose=False, min_delta=least_gain)
            booster = lightgbm.train(
                common | objective, data, self._rounds, [valid], callbacks=[stop]
            )
            boosters.append(booster)
            logits.append(
                np.reshape(booster.predict(features, raw_score=True), (len(features), -1))
            )
        return _Fit(boosters, np.concatenate(logits, 1) if logits else np.zeros(0))

    def _objectives(self) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
        problem = self._problem
        if problem.kind == "class" and not problem.is_binary:
            yield {"objective": "multiclass", "num_class": problem.outputs}, self._targets.argmax(1)
            return
        for labels in self._targets.T:
            yield {"objective": "l2" if problem.kind == "number" else "binary"}, labels

    def _arrays(self, fits: list[_Fit]) -> Arrays:
        """Flatten the fits' mean into one table of nodes, with the deepest trees first."""
        trees = [
            (
                *_nodes(text),
                self._problem.is_binary + label + place % booster.num_model_per_iteration(),
            )
            for fit in fits
            for label, booster in enumerate(fit.boosters)
            for place, text in enumerate(booster.model_to_string().split("\nTree=")[1:])
        ]
        trees.sort(key=lambda tree: -tree[4])
        features, thresholds, children, values, depths, outputs = zip(*trees, strict=True)
        roots = np.cumsum([0, *map(len, features)])[:-1]
        return {
            "feature": np.concatenate(features).astype(np.int32),
            "threshold": np.concatenate(thresholds),
            "below": np.concatenate(list(map(np.add, children, roots))).astype(np.int32),
            "value": (np.concatenate(values) / len(fits)).astype(np.float32),
            "root": roots.astype(np.int32),
            "depth": np.array(depths, np.int32),
            "output": np.array(outputs, np.int32),
        }


def _nodes(text: str) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]:
    """Parse one tree of LightGBM's text format. Its leaves follow its splits, and loop back."""
    fields = dict(line.split("=", 1) for line in text.split("\n\n")[0].splitlines()[1:])
    feature, threshold, left, right, leaves = (
        np.array(fields[name].split(), float)
        for name in ("split_feature", "threshold", "left_child", "right_child", "leaf_value")
    )
    splits, below = len(feature), np.stack([left, right], 1).astype(int)
    own = np.arange(splits, splits + len(leaves))
    children = np.concatenate(
        [np.where(below < 0, splits + ~below, below), np.stack([own, own], 1)]
    )
    depth, level = 0, np.zeros(1, int)
    while len(level := level[level < splits]):
        depth, level = depth + 1, children[level].ravel()
    # The features are float32, so a threshold must round down to keep them on their sides.
    rounded = threshold.astype(np.float32)
    rounded = np.where(rounded > threshold, np.nextafter(rounded, np.float32(-np.inf)), rounded)
    padding = (0, len(leaves))
    return (
        np.pad(feature, padding),
        np.pad(rounded, padding),
        children,
        np.pad(leaves, (splits, 0)),
        depth,
    )
