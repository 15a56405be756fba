"""Show a search's results: a table, a plot, and the commands to run next."""

import json
import os
import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from stagework.config.overrides import as_override
from stagework.core.log import figure, say
from stagework.core.markdown import show
from stagework.experiments.tune.space import Choice, Range, Space
from stagework.report.pictures import picture, short
from stagework.training.hooks.pruning import PARTS, PRUNED

_STATES = {"COMPLETE": "finished", "PRUNED": "pruned", "FAIL": "failed"}
_STYLES: dict[str, dict[str, Any]] = {
    "finished": {"color": "C0", "marker": "o"},
    "pruned": {"color": "0.6", "marker": "x"},
}
_BEST: dict[str, Any] = {"color": "C3", "zorder": 3}
_SEEDS = 3


@dataclass(frozen=True)
class Outcome:
    number: int
    state: str
    value: float | None  # the best on the validation split, as far as the trial came
    settings: dict[str, Any]
    experiment: str | None
    note: str
    curve: dict[float, float]  # the best value so far, by the share of the run

    def described(self, monitor: dict[str, Any] | None) -> str:
        used = " ".join(f"{_brief(key)}={value}" for key, value in self.settings.items())
        if self.state == "failed" or not monitor:
            return f"failed with {used}: {self.note}"
        value = "" if self.value is None else f"{monitor['name']} {figure(self.value)}"
        return f"{', '.join(filter(None, [value, self.note]))}, with {used}"


def _brief(key: str) -> str:
    return key.split(".", 3)[3] if key.startswith("tasks.") and key.count(".") > 2 else key


def outcomes(study: Any) -> list[Outcome]:
    """Collect the outcomes of the trials that have ended."""
    sign = -1 if study.user_attrs.get("monitor", {}).get("maximise") else 1
    ended = []
    for trial in study.trials:
        if state := _STATES.get(trial.state.name):
            attrs, costs = trial.user_attrs, trial.intermediate_values
            cost = trial.value if state == "finished" else min(costs.values(), default=None)
            pruned = f"pruned after epoch {attrs.get(PRUNED, 0):.3g}" * (state == "pruned")
            value = None if cost is None or state == "failed" else sign * cost
            curve = {part / PARTS: sign * costs[part] for part in sorted(costs)}
            experiment, note = attrs.get("experiment"), attrs.get("cause", pruned)
            ended.append(
                Outcome(trial.number, state, value, attrs["settings"], experiment, note, curve)
            )
    return ended


def show_results(
    ended: list[Outcome],
    monitor: dict[str, Any],
    space: Space,
    fixed: dict[str, Any],
    folder: Path,
    format: str,
) -> None:
    """Print the ranked trials. `fixed` has the settings that all trials share."""
    name, sign = monitor["name"], -1 if monitor["maximise"] else 1
    order = list(_STATES.values())
    ranked = sorted(ended, key=lambda trial: (order.index(trial.state), sign * (trial.value or 0)))
    best, start = ranked[0], ended[0]
    plot = os.path.relpath(folder / "trials.png")
    _draw(folder / "trials.png", ended, best, name, space)
    commands = {}
    if best is not start:
        # 'dvc exp apply' would also put the data and the code back to what the search saw.
        values = (as_override(key, value) for key, value in (fixed | best.settings).items())
        words = [word for value in values for word in ("-S", value)]
        commands["apply"] = shlex.join(["dvc", "exp", "run", *words])
        if start.experiment:
            commands["confirm"] = (
                f"stagework compare {start.experiment} {best.experiment} --seeds {_SEEDS}"
            )
    if format == "json":
        about = {"measure": name, "maximise": monitor["maximise"], "best": best.number}
        trials = [asdict(trial) for trial in ended]
        print(json.dumps({**about, "trials": trials, "plot": plot, **commands}, indent=2))
        return

    rows = [
        [
            trial.number,
            "" if trial.value is None else trial.value,
            *map(str, trial.settings.values()),
            trial.experiment or (trial.note if trial.state == "pruned" else "failed"),
        ]
        for trial in ranked
    ]
    header = ["trial", f"valid {name}", *map(_brief, space), "experiment"]
    show(format, f"{len(ended)} trials, ranked on the validation split:", header, rows)
    for trial in ended:
        if trial.state == "failed":
            show(format, f"Trial {trial.number} failed: {trial.note}")
    show(format, f"The plot is {plot}")
    if best is start:
        show(format, "No trial beat the present settings, which are trial 0.")
        return
    before = "fail" if start.value is None else f"give {figure(start.value)}"
    show(
        format,
        f"Trial {best.number} is the best, at {figure(best.value or 0)}. The present settings "
        f"{before}. The best of many trials is optimistic, so expect less on the test split.",
    )
    for purpose, command in commands.items():
        say(f"To {purpose} it: " + (f"`{command}`\n" if format == "markdown" else command))


def _draw(path: Path, ended: list[Outcome], best: Outcome, name: str, space: Space) -> None:
    measured = [trial for trial in ended if trial.value is not None]
    rows = -(-(2 + len(space)) // 3)
    with picture(path, 10.5, 3 * rows) as canvas:
        panels = [canvas.add_subplot(rows, 3, place + 1) for place in range(2 + len(space))]
        for trial in measured:
            style, value = _STYLES[trial.state] | (_BEST if trial is best else {}), trial.value or 0
            label = "best" if trial is best else trial.state
            is_first = label not in panels[0].get_legend_handles_labels()[1]
            panels[0].plot(trial.number, value, ls="", label=label if is_first else "", **style)
            panels[1].plot(list(trial.curve), list(trial.curve.values()), lw=1, ms=2, **style)
            for axes, (key, values) in zip(panels[2:], space.items(), strict=True):
                if (place := _place(values, trial.settings[key])) is not None:
                    axes.plot(place, value, ls="", **style)
        panels[0].legend()
        panels[0].xaxis.set_major_locator(MaxNLocator(integer=True))
        titles = ["trial", "share of the run", *map(_brief, space)]
        for axes, title in zip(panels, titles, strict=True):
            axes.set(xlabel=short(title, 40), ylabel=short(f"best valid {name}", 40))
        for axes, values in zip(panels[2:], space.values(), strict=True):
            _scale(axes, values)


def _place(values: Range | Choice, value: Any) -> float | None:
    """A value's position on its axis, or None if it lies outside, as trial 0's may."""
    if isinstance(values, Choice):
        return values.examples.index(value) if value in values.examples else None
    is_shown = isinstance(value, int | float) and (value > 0 or not values.is_logarithmic)
    return value if is_shown else None


def _scale(axes: Axes, values: Range | Choice) -> None:
    if isinstance(values, Choice):
        axes.set_xticks(
            range(len(values.examples)), [short(str(value)) for value in values.examples]
        )
        axes.set_xlim(-0.5, len(values.examples) - 0.5)
    elif values.is_logarithmic:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
