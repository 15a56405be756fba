"""Turn the rows of one table into the ranking that every format shows."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import combinations
from typing import Any

from stagework.core.errors import StageworkError, choices
from stagework.evaluation.differences import LEVEL
from stagework.experiments.summary.rows import Fold, Row, baseline_rows, missing_runs
from stagework.experiments.summary.runs import CODE
from stagework.experiments.summary.scores import against_best, lacks_seeds, spread, tested_value


def shared_folds(rows: Sequence[Row]) -> list[Fold]:
    return _ordered(set.intersection(*(row.folds for row in rows)))


def _ordered(folds: Iterable[Fold]) -> list[Fold]:
    return sorted(folds, key=lambda fold: fold or 0)


def _listed(noun: str, numbers: Iterable[object]) -> str:
    names = list(map(str, numbers))
    return f"{noun}{'s' * (len(names) > 1)} {', '.join(names)}"


def rank(rows: list[Row], chosen: Sequence[str]) -> dict[str, Any]:
    """Describe the table. Its rows are sorted in place, by validation."""
    first, folds = rows[0].runs[0], shared_folds(rows)
    known = {name: m for row in rows for name, m in row.runs[0].tested.measures.items()}
    names = list(dict.fromkeys(chosen)) or [first.card["headline"]["name"]]
    for name in (name for name in names if name not in known):
        raise StageworkError(f"there is no measure '{name}'. {choices(name, known)}")

    def counted(row: Row) -> list[Fold]:
        return folds or _ordered(row.folds)

    def valid(row: Row) -> dict[str, float | None]:
        return spread(
            row, counted(row), lambda run: None if row.baseline else run.valid.get(names[0])
        )

    if folds:
        sign = -1 if known[names[0]].maximise else 1
        rows.sort(key=lambda row: ((mean := valid(row)["mean"]) is None, sign * (mean or 0)))
    everything = [*rows, *baseline_rows(rows)]
    cells: list[dict[str, Any]] = [{} for _ in everything]
    for name in names:
        spreads = [
            spread(row, counted(row), partial(tested_value, row, name)) for row in everything
        ]
        marks = against_best(everything, [of_row["mean"] for of_row in spreads], folds, name)
        for of_row, values, mark in zip(cells, spreads, marks, strict=True):
            of_row[name] = values | mark
    described = [
        {
            "name": row.name,
            "settings": row.settings,
            "experiments": [run.name for run in row.on(counted(row))],
            "not_counted": [run.name for run in row.runs if run.fold not in counted(row)],
            "valid": valid(row),
            "test": {key: measures[names[0]][key] for key in ("mean", "deviation")},
            "measures": measures,
        }
        for row, measures in zip(everything, cells, strict=True)
    ]
    is_tested = any(cell["bold"] for of_row in cells for cell in of_row.values())
    return {
        "task": first.recipe["task"],
        "data": first.recipe["data"],
        "measure": names[0],
        "tested_on": "one split" if first.fold is None else "folds",
        "folds": [fold for fold in folds if fold is not None],
        "caption": _caption(rows, folds, names, is_tested),
        "groups": described[: len(rows)],
        "baselines": described[len(rows) :],
        "missing": list(missing_runs(rows)),
        "notes": _notes(everything, folds),
    }


def _caption(rows: Sequence[Row], folds: Sequence[Fold], names: list[str], is_tested: bool) -> str:
    runs = [run for row in rows for run in (row.on(folds) or row.runs)]
    first, by_fold = runs[0], {run.fold: run for run in runs}
    count = sum(len(run.tested.record.examples) for run in by_fold.values())
    if first.fold is None:
        trained = first.card.get("examples", {}).get("train")
        split = f"one split with {f'{trained:,} training and ' if trained else ''}"
    else:
        of = f"of a {first.recipe['split.folds']}-fold cross-validation"
        split = f"{_listed('fold', _ordered(by_fold))} {of}, with "
    data = first.recipe["data"].removeprefix("data/raw/")
    seeds = _listed("seed", sorted({run.seed for run in runs}))
    averaged = (
        "Mean ± standard deviation over each row's runs" if runs[len(rows) :] else "One run a row"
    )
    text = (
        f"Test {', '.join(names)} on {data} ({first.recipe['task']}): {split}{count:,} test "
        f"examples. {averaged}, with {seeds}."
    )
    if folds and len(rows) > 1:
        text += " Rows are in order of their validation score."
    if is_tested:
        test = (
            "corrected paired t-test over folds"
            if len(folds) > 1
            else "paired bootstrap test over test examples and seeds"
        )
        text += (
            f" Bold marks the best test mean, and each row that a {test} cannot tell from it at "
            f"the {LEVEL:.0%} level, with Holm's correction."
        )
        if any(lacks_seeds(*pair, folds) for pair in combinations(rows, 2)):
            text += " Trained models with one run each cannot be told apart."
    return text


def _notes(everything: Sequence[Row], folds: Sequence[Fold]) -> list[str]:
    rows, notes = [row for row in everything if not row.baseline], []
    if not folds:
        notes.append(
            "No fold was run for every row. Each row is averaged over its own folds, so they were "
            "tested on different examples, and are not ranked."
        )
    elif unshared := [run.name for row in rows for run in row.runs if run.fold not in folds]:
        notes.append(
            f"Only {_listed('fold', folds)} can be compared, since some rows lack the others. "
            f"Not counted: {', '.join(unshared)}."
        )
    if len({row.recipe[CODE] for row in rows}) > 1:
        notes.append("The rows also differ in their code or data files, which may explain a gap.")
    if folds and any(lacks_seeds(*pair, folds) for pair in combinations(rows, 2)):
        notes.append("To tell rows with one run apart, run the grid with -S seed=0,1,2.")
    if len(folds) == 2 and len(rows) > 1:
        notes.append("Two folds can show only very large gaps. Run more of them.")
    if any(row.baseline not in (None, *run.baselines) for row in everything for run in row.runs):
        notes.append("Some baselines are from an earlier release, and cannot be tested.")
    return notes
