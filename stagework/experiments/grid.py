"""Run every combination of some settings as a DVC experiment, skipping those that are done."""

import json
from contextlib import chdir
from functools import partial
from itertools import product
from typing import Any

from stagework.config.overrides import overridden, params_text, parse_choices, with_overrides
from stagework.config.params import without_blanks
from stagework.config.settings import parse_settings
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.files import files_under, read_json
from stagework.core.hashing import file_digest, stable_hash
from stagework.core.log import cell_text, figure, progress, say
from stagework.experiments.clone import Clone, clone_of, commit_data
from stagework.experiments.revisions import WORKSPACE
from stagework.experiments.tune.space import check_not_overridden
from stagework.serving.card import read_card

_FAILURES_IN_A_ROW = 4  # this many suggest a fault that other settings will not fix


def run_grid(settings: list[str], revision: str) -> None:
    axes = dict(map(parse_choices, settings))
    # The seeds go outermost, so that a grid that is cut short has whole tables.
    keys = sorted(axes, key=lambda key: (key != "seed", key != "fold"))
    combinations = product(*(axes[key] for key in keys))
    points = [dict(zip(keys, values, strict=True)) for values in combinations]
    if revision == WORKSPACE:
        commit_data()
    with clone_of(revision) as clone:
        params = params_text(clone.project / paths.PARAMS)
        with chdir(clone.project):
            check_not_overridden(params, axes)
            for point in points:
                parse_settings(overridden(params, point), "-S")
        inputs = _inputs_hash(clone, with_overrides(params, points[0]))
        named = {_name(overridden(params, point), inputs): point for point in points}
        waiting = {name: point for name, point in named.items() if not clone.was_handed_over(name)}
        say(f"The grid has {len(named)} run(s), and {len(named) - len(waiting)} are done already.")
        _run(clone, params, waiting)
    say("All runs are done. 'stagework summary' shows the table.")


def _inputs_hash(clone: Clone, params: str) -> int:
    """Hash the code and the data, so that a run counts as done only while they are unchanged."""
    (clone.project / paths.PARAMS).write_text(params, "utf-8")
    if not clone.run(["repro", "--quiet", "--single-item", "library"], say):
        raise StageworkError("the grid cannot start; the cause is above.")
    with chdir(clone.project):
        places = (paths.PIPELINE, paths.STAGE_LOCKS, paths.CUSTOM, paths.RAW, paths.PRETRAINED)
        files = sorted(path for place in places for path in files_under(place))
        kept = (path for path in files if "__pycache__" not in path.parts)
        return stable_hash(*(f"{path} {file_digest(path)}" for path in kept))


def _name(written: dict[str, Any], inputs: int) -> str:
    settings = json.dumps(without_blanks(written), default=str)
    return f"grid-{stable_hash(settings, inputs) % 16**8:08x}"


def _run(clone: Clone, params: str, points: dict[str, dict[str, Any]]) -> None:
    failures = in_a_row = 0
    with progress("Run", len(points)) as advance:
        for done, (name, point) in enumerate(points.items()):
            log, text = paths.scratch() / "grid" / f"{name}.log", with_overrides(params, point)
            cause = clone.run_experiment(name, text, log, partial(advance, done))
            values = " ".join(f"{key}={cell_text(str(value))}" for key, value in point.items())
            outcome = f"failed: {cause}" if cause else _score(clone)
            say(f"{done + 1}/{len(points)}  {name}  {values}  {outcome}")
            failures, in_a_row = failures + bool(cause), in_a_row + 1 if cause else 0
            if in_a_row == _FAILURES_IN_A_ROW:
                say(f"Stopping, since {in_a_row} runs in a row have failed.")
                break
    if failures:
        raise StageworkError(
            f"{failures} run(s) failed, and the causes are above. The same command repeats them."
        )


def _score(clone: Clone) -> str:
    name = read_card(clone.project / paths.BEST_MODEL)["headline"]["name"]
    (measures,) = read_json(clone.project / paths.VALIDATION).values()
    return f"validation {name} {figure(measures[name]) if name in measures else 'is undefined'}"
