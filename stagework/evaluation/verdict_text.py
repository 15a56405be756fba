"""Write a comparison as sentences and tables."""

import math
import shlex
from typing import Any

from stagework.core.log import SMALLEST_FIGURE, figure
from stagework.core.markdown import show
from stagework.evaluation.differences import CANNOT_TELL, Difference
from stagework.evaluation.intervals import written_interval
from stagework.evaluation.stored_results import shown_score

_MOST_MINOR_ROWS = 10


def examples_listed(style: str) -> int:
    """The default number of examples to list. Markdown gets posted, so it quotes no data."""
    return 0 if style == "markdown" else 10


def _interval(row: dict[str, Any]) -> str:
    """Format the interval. It is empty if undefined or of zero width."""
    has_width = row["smallest_visible"] and row["smallest_visible"] > SMALLEST_FIGURE
    return written_interval((row["low"], row["high"]), "+") if has_width else ""


def headline_sentence(comparison: dict[str, Any]) -> str:
    a, b, name = comparison["a"], comparison["b"], comparison["headline"]
    row = comparison["measures"][name]
    if row["difference"] is None:
        return f"Cannot tell {b} from {a}: these examples give no {name}."
    figures = f"{name} {figure(row['b'])} against {figure(row['a'])}"
    if comparison["about"] == "seed":
        return f"{b} and {a} differ only in the seed, so the gap is noise: {figures}."
    if comparison["about"] == "models":
        return f"Cannot tell {b} from {a} with one seed each: {figures}."
    if interval := _interval(row):
        figures += f", a difference of {figure(row['difference'], '+')} (95% interval {interval})"
    if row["verdict"] == CANNOT_TELL:
        return f"Cannot tell {b} from {a}: {figures}."
    return f"{b} is {row['verdict']} than {a}: {figures}."


def explanation(comparison: dict[str, Any], headline: Difference) -> list[str]:
    """Explain which examples and seeds the verdict covers, and what would make it more precise."""
    notes = [_examples_note(comparison), _scope_note(comparison)]
    if comparison["measures"][comparison["headline"]]["verdict"] == CANNOT_TELL and comparison[
        "about"
    ] not in ("seed", "models"):
        notes.append(_advice(comparison, headline))
    return list(filter(None, notes))


def _examples_note(comparison: dict[str, Any]) -> str:
    counts = comparison["examples"]
    compared, trained_on = counts["compared"], counts["trained_on"]
    if compared == counts["a"] == counts["b"]:
        return f"Both were tested on the same {compared:,} examples."
    more = f" {trained_on:,} shared ones are left out as also trained on." if trained_on else ""
    return (
        f"This uses the {compared:,} test examples that both share and neither trained on: "
        f"{comparison['a']} has {counts['a']:,} and {comparison['b']} has {counts['b']:,}.{more}"
    )


def _scope_note(comparison: dict[str, Any]) -> str:
    if comparison["about"] == "models":
        command = shlex.join(["stagework", "compare", comparison["a"], comparison["b"]])
        return (
            "Training is random, so the seed alone could explain the gap. The intervals below "
            f"cover only the test sample. For a verdict, run: {command} --seeds 3"
        )
    if comparison["about"] != "change":
        return ""
    seeds = {comparison[side]: numbers for side, numbers in comparison["seeds"].items()}
    listed = " and ".join(
        f"{len(numbers)} of {name} ({', '.join(map(str, numbers))})"
        for name, numbers in seeds.items()
    )
    unrepeated = [name for name, numbers in seeds.items() if len(numbers) == 1]
    assumption = f" {unrepeated[0]} is assumed to vary as much as the other." if unrepeated else ""
    return (
        f"The figures are means over seeds: {listed}. The verdict covers the test sample and the "
        f"variance across seeds.{assumption}"
    )


def _advice(comparison: dict[str, Any], headline: Difference) -> str:
    width = headline.half_width()
    if not math.isfinite(width):
        return "The test examples are too few to show any difference. More test data would help."
    if width < SMALLEST_FIGURE:
        return "The two tie on every resample. Harder or more test data would help."
    seen = f"The smallest detectable difference is {figure(width)}."
    by_seeds, by_data = headline.half_width(more_seeds=4), headline.half_width(more_data=4)
    with_data = f"four times the test data would bring that to about {figure(by_data)}"
    if comparison["about"] != "change":
        return f"{seen} More test data would help, and more seeds would not: {with_data}."
    best = "More seeds would help most" if by_seeds < by_data else "More test data would help most"
    return f"{seen} {best}: {with_data}, and four times the seeds to {figure(by_seeds)}."


def show_comparison(comparison: dict[str, Any], style: str) -> None:
    names = [comparison["a"], comparison["b"]]
    show(style, comparison["summary"])
    show(style, " ".join(comparison["notes"]))
    settings = [[key, *map(str, values)] for key, values in comparison["settings"].items()]
    title = "Settings that differ:" if settings else "No setting differs."
    show(style, title, ["setting", *names], settings)
    _show_measures(comparison, style)
    score = comparison["score"]
    header = ["example", *(name if score == "right" else f"{score}, {name}" for name in names), ""]
    for kind in ("fixed", "broken"):
        listed = [
            [row["id"], *(shown_score(row[side], score) for side in "ab"), row["about"][:120]]
            for row in comparison[kind]["examples"]
        ]
        show(style, f"Examples {kind}: {comparison[kind]['count']:,}", header, listed)


def _show_measures(comparison: dict[str, Any], style: str) -> None:
    measures, main = comparison["measures"], comparison["main_measures"]
    significant = [name for name in measures if measures[name]["verdict"] != CANNOT_TELL]
    shown = [*main, *[name for name in significant if name not in main][:_MOST_MINOR_ROWS]]
    rows = []
    for name in shown:
        row = measures[name]
        values = ["" if row[side] is None else row[side] for side in "ab"]
        difference = "" if row["difference"] is None else figure(row["difference"], "+")
        rows.append([name, *values, difference, _interval(row), row["verdict"]])
    header = ["measure", comparison["a"], comparison["b"], "difference", "95% interval", "verdict"]
    show(style, f"{comparison['b']} against {comparison['a']}:", header, rows)
    notes = [comparison["covers"]]
    if len(measures) > 2 and comparison["about"] not in ("seed", "models"):
        notes.append(
            f"The {len(measures) - 1:,} verdicts after the first are corrected for multiple "
            "comparisons, so an interval that excludes 0 may not be enough."
        )
    if hidden := len(measures) - len(shown):
        notes.append(f"{hidden:,} minor measures are not shown; --format json has them.")
    show(style, " ".join(notes))
