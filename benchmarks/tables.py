"""Score the table task's defaults on public sets, beside LightGBM's defaults and AutoGluon.

    python -m benchmarks.tables --data FOLDER [--autogluon PYTHON] [SET ...]

FOLDER has a subfolder for each set, with train.csv and test.csv. PYTHON is the interpreter of an
environment that has autogluon.tabular.
"""

import argparse
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn import metrics

from stagework.core.log import figure, say, say_table
from stagework.project.init import make_project
from tests.projects import Project, environment

_MOST_VALUES = 255
_AUTOGLUON_SECONDS = 180
_AUTOGLUON = """
import sys, pandas as pd
from autogluon.tabular import TabularPredictor
folder, label, problem, measure, seconds = sys.argv[1:]
train, test = (pd.read_csv(f"{folder}/{name}.csv") for name in ("train", "test"))
predictor = TabularPredictor(label, problem, measure, f"{folder}/models", verbosity=0)
predictor.fit(train, time_limit=int(seconds))
print(abs(predictor.evaluate(test)[measure]))
"""
# For each of our measures: AutoGluon's names for the problem and the measure, and the function.
_MEASURES = {
    "auc": ("binary", "roc_auc", metrics.roc_auc_score),
    "macro_f1": ("multiclass", "f1_macro", partial(metrics.f1_score, average="macro")),
    "rmse": ("regression", "root_mean_squared_error", metrics.root_mean_squared_error),
    "r2": ("regression", "r2", metrics.r2_score),
}


@dataclass(frozen=True)
class Set:
    label: str
    measure: str
    leaking: list[str] = field(default_factory=list)  # columns that no contender gets


SETS = {
    "adult": Set("income", "auc"),
    "telco": Set("Churn", "auc"),
    "california": Set("median_house_value", "rmse"),
    "bike": Set("cnt", "rmse", ["casual", "registered"]),
    "wine": Set("quality", "macro_f1"),
    "airbnb": Set("price", "rmse"),
    "clothing": Set("Rating", "r2", ["Recommended IND"]),
}


def with_stagework(data: Path, own: Set, folder: Path) -> tuple[float, str]:
    """Return the blend's score, and a summary of its candidates."""
    ingest: dict[str, object] = {"label": own.label}
    if own.leaking:
        ingest["columns"] = dict.fromkeys(own.leaking, "ignore")
    if own.measure == "r2":
        ingest["label_kind"] = "number"
    make_project(folder, "table", str(data), None, [])
    project = Project(folder).set({"tasks.table.ingest": ingest})
    subprocess.run(["dvc", "repro"], cwd=folder, env=environment(), check=True)
    shares = project.card()["shares"].items()
    return project.metrics()[own.measure], ", ".join(f"{part:.0%} {name}" for name, part in shares)


def _tables(data: Path, own: Set) -> list[pd.DataFrame]:
    names = (data / f"{name}.csv" for name in ("train", "test"))
    return [pd.read_csv(name, skipinitialspace=True).drop(columns=own.leaking) for name in names]


def with_lightgbm(data: Path, own: Set) -> float:
    train, test = _tables(data, own)
    inputs = pd.concat([train, test], ignore_index=True).drop(columns=own.label)
    words = inputs.select_dtypes(exclude="number")
    # As categories, ids, dates and texts would only mislead it.
    inputs = inputs.astype(dict.fromkeys(words, "category"))
    inputs = inputs.drop(columns=[name for name in words if words[name].nunique() > _MOST_VALUES])
    problem, _, score = _MEASURES[own.measure]
    make = lightgbm.LGBMRegressor if problem == "regression" else lightgbm.LGBMClassifier
    inputs.columns = pd.Index([f"c{number}" for number in range(inputs.shape[1])])
    model, new = make(verbose=-1).fit(inputs[: len(train)], train[own.label]), inputs[len(train) :]
    answers = (
        np.asarray(model.predict_proba(new))[:, 1] if problem == "binary" else model.predict(new)
    )
    return float(score(test[own.label], answers))


def with_autogluon(data: Path, own: Set, folder: Path, python: str) -> float:
    folder.mkdir()
    for name, table in zip(("train", "test"), _tables(data, own), strict=True):
        table.to_csv(folder / f"{name}.csv", index=False)
    arguments = [folder, own.label, *_MEASURES[own.measure][:2], _AUTOGLUON_SECONDS]
    command = [python, "-c", _AUTOGLUON, *map(str, arguments)]
    try:  # some of its models ignore the time limit
        return float(subprocess.check_output(command, timeout=3 * _AUTOGLUON_SECONDS).split()[-1])
    except subprocess.TimeoutExpired:
        return np.nan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", metavar="SET", help=", ".join(SETS))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--autogluon", metavar="PYTHON")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where to leave the projects")
    options, rows = parser.parse_args(), []
    for name in options.sets or SETS:
        data, own = options.data / name, SETS[name]
        with tempfile.TemporaryDirectory() as scratch:
            started = time.perf_counter()
            score, blend = with_stagework(data, own, (options.keep or Path(scratch)) / name)
            row = [name, own.measure, score, f"{time.perf_counter() - started:.0f} s", blend]
            row += [with_lightgbm(data, own), "", ""]
            if options.autogluon:
                started = time.perf_counter()
                theirs = with_autogluon(data, own, Path(scratch, "peer"), options.autogluon)
                row[-2:] = figure(theirs), f"{time.perf_counter() - started:.0f} s"
        rows.append(row)
        say("  ".join(map(str, row)))
    header = ["set", "measure", "stagework", "time", "blend", "LightGBM", "AutoGluon", "time"]
    say_table(header, rows)


if __name__ == "__main__":
    main()
