"""Run the stage `baseline`: fit the candidates that need no training steps."""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from scipy import sparse
from threadpoolctl import threadpool_limits

from stagework.config.data import DataSections
from stagework.core import paths
from stagework.core.cores import thread_count
from stagework.core.files import write_atomically
from stagework.core.log import detail
from stagework.inputs.input import Arrays, InputSet
from stagework.inputs.text.terms import LONGEST_TEXT, TermWeights, fit_terms
from stagework.store.columns import Table, each
from stagework.store.hdf5 import read_table, write_table
from stagework.store.input_keys import input_table, prefixed
from stagework.store.normaliser import Normaliser
from stagework.supervised.candidates.features import Features, Parts
from stagework.supervised.candidates.folds import Fit, Folds, spread, validation_chunks
from stagework.supervised.candidates.linear import fit_linear
from stagework.supervised.candidates.problem import Problem
from stagework.supervised.candidates.suspects import find_suspects
from stagework.targets.identities.whitening import fit_whitening
from stagework.targets.labels import target_kind

TABLE_PARTS = ("number", "category", "terms", "embedding", "spectrum")
_NOUNS = {
    "embedding": "the encoder's frozen embeddings",
    "images": "the pixels",
    "spectrum": "the statistics of log-mel spectra",
    "voxels": "the mean voxels of a coarse grid",
}
# These bound the time and the memory. Only sizes decide, so every machine does the same.
_MOST_VALUES = 30_000_000  # in the matrix of features
_MOST_WORK = {False: 1_000_000_000, True: 30_000_000}  # values times outputs; for a table
_FEWEST_ROWS = 10_000
_MOST_CHECKED = 200_000  # labels beyond the sample that a candidate is fitted to
_MOST_TERMS, _MOST_OF_A_COLUMN, _MOST_WEIGHTS = 200_000, 50_000, 20_000_000
_MOST_CHARACTERS = 12_000_000  # from which terms are counted, and with which n-grams are used


class Baseline:
    def __init__(self, sections: DataSections) -> None:
        self.normaliser = Normaliser.load(paths.NORMALISER)
        self.problem = Problem.of(self.normaliser.facts)
        self.train = read_table(paths.CHUNKS / "train.h5")
        self._examples = read_table(paths.EXAMPLES)
        self._out_of_fold: dict[str, Table] = {}
        self._is_table = not sections.input_kind
        self._inputs = InputSet.load(sections, self.normaliser, per_position=False)

    def features(self, parts: Collection[str]) -> Features:
        return Features(self._inputs, self._examples, parts)

    def run(self) -> None:
        """Fit the linear model, and for texts and sound with an encoder also the probe."""
        terms = dict(self._fit_terms())
        _write(paths.TERMS, terms)
        columns = ("spectrum", "embedding", "voxels")
        part = "terms" if terms else next(filter(self.train.__contains__, columns), "images")
        if target_kind(self.normaliser.facts) == "identity":
            return self._whiten(part)
        models = {"linear": TABLE_PARTS if self._is_table else [part]}
        has_probe = part != "embedding" and "embedding" in self.train
        models |= {"probe": ["embedding"]} if has_probe else {}
        # On products this small, scikit-learn is slower with several threads than with one.
        # Its warnings are of stopping short of convergence, which bounds the time.
        pool = ThreadPoolExecutor(thread_count())
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"), pool:
            list(pool.map(self._fit, models, models.values()))
        return None

    def _fit_terms(self) -> Iterator[tuple[str, np.ndarray]]:
        """Give each text input its terms, and yield their arrays by name."""
        rows = np.concatenate([table["example"] for table in (self.train, *validation_chunks())])
        for key, input in self._inputs.items():
            if not (names := input.text_columns):
                continue
            view = input_table(self._examples, key)
            size = int(sum(view[name].lengths[rows].clip(0, LONGEST_TEXT).sum() for name in names))
            sample = rows[spread(len(rows), max(len(rows) * _MOST_CHARACTERS // (size + 1), 1))]
            most = _MOST_OF_A_COLUMN if self._is_table else _MOST_TERMS
            most = min(most, _MOST_WEIGHTS // (self.problem.outputs * (2 * len(names) - 1)))
            with_characters = not self._is_table and size < _MOST_CHARACTERS
            arrays = fit_terms(each(view, sample, *names), most, with_characters)
            input.arrays |= arrays
            yield from prefixed(key, arrays).items()

    def _folds(self, features: Features) -> Folds:
        sample = features.of_rows([(self.train, rows := spread(len(self.train), 100))]).values()
        width = sum(p.nnz if sparse.issparse(p) else p.size for p in sample) / len(rows) + 1
        work = _MOST_WORK[self._is_table] / self.problem.outputs
        most = min(_MOST_VALUES / width, max(work / width, _FEWEST_ROWS))
        return Folds.of(self.train, int(most), self.problem.outputs)

    def _fit(self, name: str, wanted: Collection[str]) -> None:
        features = self.features(wanted)
        folds = self._folds(features)
        fit = fit_linear(features.of_rows(folds.pieces), folds, self.problem, self._is_table)

        def logits(parts: Parts) -> Any:
            return fit.arrays["bias"] + sum(parts[part] @ fit.arrays[part] for part in parts)

        self.save(name, fit, self._beyond_sample(folds, features, logits))
        if name != "linear":
            return
        used = f"a sample of {len(folds.pieces[0][1]):,} of the {len(self.train):,} training"
        used = used if folds.is_sample else f"{len(folds.truth):,} training and validation"
        about = f"{fit.about} on {self._describe(wanted)}, fitted on {used} examples"
        self._write_test("logits", features, logits, {"about": about, "is_sample": folds.is_sample})

    def _beyond_sample(
        self, folds: Folds, features: Features, logits: Callable[[Parts], Any]
    ) -> Iterator[Table]:
        """Predict the training rows that the fit's sample leaves out."""
        rows = np.setdiff1d(np.arange(len(self.train)), folds.pieces[0][1])
        most = min(_MOST_CHECKED, _MOST_WEIGHTS // self.problem.outputs)
        for _, block in self.train.blocks(rows[spread(len(rows), most)]):
            truth = block.select("example", "label").columns
            yield Table(truth | {"logits": logits(features.of(block)).astype(np.float32)})

    def save(self, name: str, fit: Fit, more: Iterable[Table] = ()) -> None:
        """`more` has logits for other rows that the candidate has not seen."""
        _write(paths.fitted_candidate(name), fit.arrays)
        if self._is_table:
            _write(paths.fitted_candidate(name, is_unseen=True), fit.unseen)
        held_out = fit.held_out.columns
        write_table(paths.held_out(name), Table(held_out, {"refitted": fit.is_refitted}))
        parts = [fit.held_out, *([fit.others] if fit.others else []), *more]
        joined = {key: np.concatenate([part[key] for part in parts]) for key in held_out}
        self._out_of_fold[name] = Table(joined)

    def write_suspects(self) -> None:
        if tables := [self._out_of_fold[name] for name in sorted(self._out_of_fold)]:
            write_table(paths.SUSPECTS, find_suspects(tables, self.problem))

    def _describe(self, wanted: Collection[str]) -> str:
        if self._is_table:
            return "all columns"
        if "terms" not in wanted:
            return _NOUNS[next(iter(wanted))]
        has_characters = TermWeights(self._inputs[""].arrays).has_characters
        return "TF-IDF of words" + " and characters" * has_characters

    def _whiten(self, part: str) -> None:
        """Verification has no classes to fit, so its baseline is a cosine."""
        features = self.features([part])
        pieces = self._folds(features).pieces
        train, valid = (features.of_rows([piece])[part] for piece in pieces)
        truths = [table.select("identity", "enrols").take(rows) for table, rows in pieces]
        centre = train.mean(0)
        matrix = fit_whitening(train - centre, truths[0], valid - centre, truths[1])[0]
        meta = {"about": f"the cosine of {_NOUNS[part]}, after whitening within each person"}
        self._write_test("embedding", features, lambda parts: (parts[part] - centre) @ matrix, meta)

    def _write_test(
        self, name: str, features: Features, compute: Callable[[Parts], Any], meta: dict[str, Any]
    ) -> None:
        detail(f"The linear baseline is {meta['about']}.")
        test = read_table(paths.CHUNKS / "test.h5")
        rows = np.arange(len(test))
        values = np.concatenate([compute(features.of(block)) for _, block in test.blocks(rows)])
        kept = test.select(*(n for n in ("example", "label", "identity", "enrols") if n in test))
        columns = kept.columns | {"row": rows, name: values.astype(np.float32)}
        write_table(paths.LINEAR_RESULTS, Table(columns, meta))


def _write(path: Path, arrays: Arrays) -> None:
    contiguous = {key: np.ascontiguousarray(array) for key, array in arrays.items()}
    write_atomically(path, safetensors.numpy.save(contiguous))
