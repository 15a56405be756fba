"""Group runs into rows of equal settings, and rows into tables of equal test examples."""

import json
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from stagework.config.train import OptimiserSettings
from stagework.core.log import say
from stagework.experiments.revisions import WORKSPACE
from stagework.experiments.summary.runs import CODE, Run

Fold = int | None
_USUAL = OptimiserSettings(name="").model_dump()


@dataclass
class Row:
    """The runs that differ only in the seed and the fold."""

    runs: list[Run] = field(default_factory=list)
    name: str = ""
    settings: dict[str, Any] = field(default_factory=dict)  # those that differ within its table
    baseline: str | None = None  # if the row is about this baseline of the runs

    @property
    def recipe(self) -> dict[str, Any]:
        return self.runs[0].recipe

    @property
    def folds(self) -> set[Fold]:
        return {run.fold for run in self.runs}

    def on(self, folds: Iterable[Fold]) -> list[Run]:
        return [run for fold in folds for run in self.runs if run.fold == fold]


def group_runs(runs: Sequence[Run], by_headline: bool) -> list[list[Row]]:
    """Return the rows of each table. A run that several revisions hold counts once."""
    rows: dict[str, Row] = defaultdict(Row)
    for run in runs:
        row = rows[json.dumps([run.recipe, run.fold is None], sort_keys=True)]
        same = [kept for kept in row.runs if (kept.seed, kept.fold) == (run.seed, run.fold)]
        if not same:
            row.runs.append(run)
        elif same[0].valid != run.valid:
            say(f"Left out {run.name}, which repeats {same[0].name} with a different result.")
    tables: list[list[Row]] = []
    for row in rows.values():
        row.runs.sort(key=lambda run: (run.fold or 0, run.seed))
        fitting = (
            table
            for table in tables
            if all(_is_comparable(row, other, by_headline) for other in table)
        )
        if table := next(fitting, None):
            table.append(row)
        else:
            tables.append([row])
    for table in tables:
        _name_rows(table)
    return tables


def _is_comparable(first: Row, second: Row, by_headline: bool) -> bool:
    def kind(run: Run) -> list[Any]:
        keys = ["task", "data", *(["split.folds"] if run.fold is not None else [])]
        headline = run.card["headline"]["name"] if by_headline else run.tested.score_name
        return [run.fold is None, headline, *map(run.recipe.get, keys)]

    test_sets = {run.fold: run.test_set for run in first.runs}
    return kind(first.runs[0]) == kind(second.runs[0]) and all(
        test_sets[run.fold] == run.test_set for run in second.runs if run.fold in test_sets
    )


def _varying(values: Sequence[dict[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for row in values for key in row)
    return [key for key in keys if any(row.get(key) != values[0].get(key) for row in values)]


def _name_rows(rows: list[Row]) -> None:
    """Name the rows by what the user changed, and by what followed only where that is needed."""
    differing = _varying([row.recipe for row in rows])
    for row in rows:
        row.settings = {key: row.recipe.get(key) for key in differing}
    recipes = [_with_maps(row.recipe) for row in rows]
    varying, changed = _varying(recipes), _varying([row.runs[0].written for row in rows])
    asked = [key for key in varying if any(f"{name}.".startswith(f"{key}.") for name in changed)]
    settings = [key for key in varying if key != CODE]
    for keys in (asked, [*asked, *{CODE} & set(varying)], settings, varying):
        last_parts = Counter(key.rpartition(".")[2] for key in keys)
        for row, recipe in zip(rows, recipes, strict=True):
            pairs = (
                f"{_short(key, last_parts)}={_shown(recipe[key])}"
                for key in keys
                if recipe.get(key) not in (None, {})
            )
            row.name = ", ".join(pairs) or f"model={recipe['model']}"
        if len({row.name for row in rows}) == len(rows):
            return


def _with_maps(recipe: dict[str, Any]) -> dict[str, Any]:
    """Put the keys of the schedule, and those of the objectives, together again."""
    joined: dict[str, Any] = {}
    for key, value in recipe.items():
        if parts := re.fullmatch(r"(.*\.train\.(?:schedule|objectives))\.(.*)", key):
            name = parts[2].removesuffix(".weight")
            is_usual = name.endswith(".reduce") and value == "mean"
            joined.setdefault(parts[1], {})[name] = None if is_usual else value
        else:
            joined[key] = value
    return joined


def _short(key: str, last_parts: Counter[str]) -> str:
    if key == CODE:
        return "code"
    *before, last = key.split(".")
    is_clear = last_parts[last] == 1 and last not in ("mode", "method")
    return last if is_clear else ".".join([*before[-1:], last])


def _shown(value: Any) -> str:
    if isinstance(value, list):
        items = list(map(_shown, value))
        return f"[{', '.join(items)}]" if items[1:] else "".join(items) or "none"
    if isinstance(value, dict):  # such as an optimiser, whose keys for switching would be noise
        rest = ", ".join(
            f"{key}={_shown(item)}"
            for key, item in value.items()
            if key != "name" and item not in (None, _USUAL.get(key))
        )
        return str(value.get("name", "")) + f"({rest})" * bool(rest)
    if isinstance(value, float):
        return f"{value:.10g}"
    return value if isinstance(value, str) else json.dumps(value)


def baseline_rows(rows: Sequence[Row]) -> list[Row]:
    """Make a row for each baseline, or several if the settings changed its results."""
    variants: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_fold = {run.fold: run for run in reversed(row.runs)}
        for name in row.runs[0].baseline_values:
            agreeing = (
                variant
                for variant in variants[name]
                if all(
                    by_fold[run.fold].baseline_values.get(name) == run.baseline_values.get(name)
                    for run in variant.on(by_fold)
                )
            )
            if not (variant := next(agreeing, None)):
                variants[name].append(variant := Row(name=row.name, baseline=name))
            variant.runs += [run for fold, run in by_fold.items() if fold not in variant.folds]
    for name, alike in variants.items():
        for variant in alike:
            variant.name = f"baseline {name}" + f" ({variant.name})" * (len(alike) > 1)
    return [variant for alike in variants.values() for variant in alike]


def missing_runs(rows: Sequence[Row]) -> Iterator[dict[str, Any]]:
    """List the seeds and folds that a row lacks and another has, with the command for them."""
    wanted = {(run.fold, run.seed) for row in rows for run in row.runs}
    for row in rows:
        seeds_of: dict[Fold, list[int]] = defaultdict(list)
        for fold, seed in sorted(wanted - {(run.fold, run.seed) for run in row.runs}):
            is_needless = not row.runs[0].tested.is_random and (
                fold in row.folds or fold in seeds_of
            )
            if not is_needless:
                seeds_of[fold].append(seed)
        folds_of: dict[tuple[int, ...], list[Fold]] = defaultdict(list)
        for fold, seeds in seeds_of.items():
            folds_of[tuple(seeds)].append(fold)
        for same_seeds, folds in folds_of.items():
            source = row.runs[0].name
            command = ["stagework", "grid", *(["--from", source] if source != WORKSPACE else [])]
            for key, values in (("seed", same_seeds), ("fold", folds)):
                command += ["-S", f"{key}={','.join(map(str, values))}"] * (None not in values)
            yield {
                "row": row.name,
                "seeds": list(same_seeds),
                "folds": folds,
                "command": shlex.join(command),
            }
