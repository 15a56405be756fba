"""How often the reported 95% interval covers the score on fresh data, for each kind of leak.

    python -m benchmarks.coverage [--runs 200]

It runs the stages `ingest` and `split` with their defaults, and a nearest-neighbour model.
"""

import argparse
import contextlib
import io
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from PIL import Image
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import pairwise_distances_argmin

from benchmarks.leaky_data import KINDS, Data
from stages import ingest, split
from stagework.core import paths
from stagework.core.log import say_table
from stagework.evaluation.intervals import choose_units, intervals
from stagework.evaluation.measures import Measure
from stagework.store.columns import Table
from stagework.store.hdf5 import read_table
from stagework.store.splits import TEST, TRAIN, UNIT

_ACCURACY = {"accuracy": Measure(lambda results: results["right"].mean(), is_share=True)}


@dataclass(frozen=True)
class Outcome:
    reported: float
    fresh: float
    is_covered: bool


def _ingested(data: Data, stages: list[Any]) -> list[Table]:
    """Run the stages in a temporary project. Return the examples, and any assignment."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        for name, content in data.files.items():
            (path := paths.RAW / "mine" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        for stage in stages:
            stage.run(SimpleNamespace(params={"task": data.task, "data": f"{paths.RAW}/mine"}))
        return list(map(read_table, filter(Path.exists, (paths.EXAMPLES, paths.ASSIGNMENT))))


def _inputs(examples: Table) -> np.ndarray:
    if "text" in examples:
        return np.array(
            list(map(" ".join, zip(examples["text"], examples["text_pair"], strict=True)))
        )
    images = (
        Image.fromarray(pixels.reshape(shape).squeeze()).convert("L").resize((6, 6))
        for pixels, shape in zip(examples["pixels"], examples["shape"], strict=True)
    )
    return np.stack([np.asarray(image, np.float32).ravel() for image in images])


def trial(kind: str, seed: int, fresh_sets: int = 3) -> tuple[Outcome, Outcome]:
    """Return the outcome with stagework's split, and with a plain random split of the rows."""
    rng = np.random.default_rng([seed, list(KINDS).index(kind)])
    examples, assignment = _ingested(KINDS[kind](rng), [ingest, split])
    fresh = [_ingested(KINDS[kind](rng), [ingest])[0] for _ in range(fresh_sets)]
    inputs, labels = _inputs(examples), np.array(list(examples["label"]))
    fresh_inputs = np.concatenate(list(map(_inputs, fresh)))
    fresh_labels = np.array([label for table in fresh for label in table["label"]])

    def outcome(splits: np.ndarray, groups: np.ndarray) -> Outcome:
        train, test = np.flatnonzero(splits == TRAIN), np.flatnonzero(splits == TEST)
        encode = TfidfVectorizer().fit(inputs[train]).transform if inputs.ndim == 1 else np.asarray

        def answers(new: np.ndarray) -> np.ndarray:
            return labels[train][pairwise_distances_argmin(encode(new), encode(inputs[train]))]

        results = Table({"right": answers(inputs[test]) == labels[test]})
        low, high = intervals(results, _ACCURACY, choose_units(groups[test], test))["accuracy"]
        score = float(np.mean(answers(fresh_inputs) == fresh_labels))
        return Outcome(float(results["right"].mean()), score, low <= score <= high)

    at_random = rng.choice(3, len(examples), p=[0.75, 0.1, 0.15])
    return outcome(assignment["split"], assignment[UNIT]), outcome(
        at_random, np.arange(len(labels))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs, rows = parser.parse_args().runs, []
    for kind in KINDS:
        ours, plain = zip(*(trial(kind, seed) for seed in range(runs)), strict=True)
        row = [kind, f"{np.mean([outcome.fresh for outcome in ours]):.3f}"]
        for outcomes in (ours, plain):
            row.append(f"{np.mean([outcome.reported for outcome in outcomes]):.3f}")
            row.append(f"{np.mean([outcome.is_covered for outcome in outcomes]):.1%}")
        rows.append(row)
    header = ["the label depends on", "fresh", "reported", "covered", "random split", "covered"]
    say_table(header, rows)


if __name__ == "__main__":
    main()
