"""A comparison in words and tables."""

import math
from typing import Any

from stagework.core.log import SMALLEST_FIGURE, figure
from stagework.core.markdown import show
from stagework.evaluation.differences import CANNOT_TELL, Difference
from stagework.evaluation.intervals import written_interval
from stagework.evaluation.stored_results import shown_score

_MOST_MINOR_ROWS = 10


def examples_listed(style: str) -> int:
    """How many, unless the user says. Markdown is for posting, so it quotes nobody's data."""
    return 0 if style == "markdown" else 10


def _interval(row: dict[str, Any]) -> str:
    """Empty where the examples give none, or all give the same difference."""
    has_width = row["smallest_visible"] and row["smallest_visible"] > SMALLEST_FIGURE
    return written_interval((row["low"], row["high"]), "+") if has_width else ""


def headline_sentence(found: dict[str, Any]) -> str:
    a, b, name = found["a"], found["b"], found["headline"]
    row = found["measures"][name]
    if row["difference"] is None:
        return f"Cannot tell {b} from {a}: these examples give no {name}."
    figures = f"{name} {figure(row['b'])} against {figure(row['a'])}"
    if found["about"] == "seed":
        return f"{b} and {a} differ only in the seed, so the gap is luck: {figures}."
    if interval := _interval(row):
        figures += f", a difference of {figure(row['difference'], '+')} (95% interval {interval})"
    if row["verdict"] == CANNOT_TELL:
        return f"Cannot tell {b} from {a}: {figures}."
    return f"{b} is {row['verdict']} than {a}: {figures}."


def explanation(found: dict[str, Any], headline: Difference) -> list[str]:
    """What the verdict rests on, what it is about, and what would sharpen it."""
    notes = [_examples_note(found), _scope_note(found)]
    if found["measures"][found["headline"]]["verdict"] == CANNOT_TELL and found["about"] != "seed":
        notes.append(_advice(found, headline))
    return list(filter(None, notes))


def _examples_note(found: dict[str, Any]) -> str:
    counts = found["examples"]
    compared, trained_on = counts["compared"], counts["trained_on"]
    if compared == counts["a"] == counts["b"]:
        return f"Both were tested on the same {compared:,} examples."
    more = f" {trained_on:,} shared ones are left out as also trained on." if trained_on else ""
    return (
        f"This uses the {compared:,} test examples that both share and neither trained on: "
        f"{found['a']} has {counts['a']:,} and {found['b']} has {counts['b']:,}.{more}"
    )


def _scope_note(found: dict[str, Any]) -> str:
    if found["about"] == "models":
        return (
            "With one run a side, the verdict is about these two models and not about the change: "
            "another seed may overturn it. Add --seeds 3 for a verdict on the change."
        )
    if found["about"] != "change":
        return ""
    seeds = {found[side]: own for side, own in found["seeds"].items()}
    listed = " and ".join(
        f"{len(own)} of {name} ({', '.join(map(str, own))})" for name, own in seeds.items()
    )
    lone = [name for name, own in seeds.items() if len(own) == 1]
    taken = f" The luck of {lone[0]} is taken to be as large as the other's." if lone else ""
    return (
        f"The figures are means over seeds: {listed}. The verdict covers the test sample and the "
        f"luck of training.{taken}"
    )


def _advice(found: dict[str, Any], headline: Difference) -> str:
    width = headline.half_width()
    if not math.isfinite(width):
        return "The test examples are too few to show any difference. More test data would help."
    if width < SMALLEST_FIGURE:
        return "The two tie however the examples are drawn. Harder or more test data would help."
    seen = f"The smallest difference that this could have seen is {figure(width)}."
    by_seeds, by_data = headline.half_width(more_seeds=4), headline.half_width(more_data=4)
    with_data = f"four times the test data would bring that to about {figure(by_data)}"
    if found["about"] != "change":
        return f"{seen} More test data would help, and more seeds would not: {with_data}."
    best = "More seeds would help most" if by_seeds < by_data else "More test data would help most"
    return f"{seen} {best}: {with_data}, and four times the seeds to {figure(by_seeds)}."


def show_comparison(found: dict[str, Any], style: str) -> None:
    names = [found["a"], found["b"]]
    show(style, found["summary"])
    show(style, " ".join(found["notes"]))
    settings = [[key, *map(str, values)] for key, values in found["settings"].items()]
    title = "Settings that differ:" if settings else "No setting differs."
    show(style, title, ["setting", *names], settings)
    _show_measures(found, style)
    score = found["score"]
    for kind in ("fixed", "broken"):
        listed = [
            [row["id"], *(shown_score(row[side], score) for side in "ab"), row["about"][:120]]
            for row in found[kind]["examples"]
        ]
        header = [
            "example",
            *(name if score == "right" else f"{score}, {name}" for name in names),
            "",
        ]
        show(style, f"Examples {kind}: {found[kind]['count']:,}", header, listed)


def _show_measures(found: dict[str, Any], style: str) -> None:
    measures, main = found["measures"], found["main_measures"]
    told = [name for name in measures if measures[name]["verdict"] != CANNOT_TELL]
    shown = [*main, *[name for name in told if name not in main][:_MOST_MINOR_ROWS]]
    rows = []
    for name in shown:
        row = measures[name]
        values = ["" if row[side] is None else row[side] for side in "ab"]
        difference = "" if row["difference"] is None else figure(row["difference"], "+")
        rows.append([name, *values, difference, _interval(row), row["verdict"]])
    header = ["measure", found["a"], found["b"], "difference", "95% interval", "verdict"]
    show(style, f"{found['b']} against {found['a']}:", header, rows)
    notes = [found["covers"]]
    if len(measures) > 2 and found["about"] != "seed":
        notes.append(
            f"The {len(measures) - 1:,} verdicts after the first are corrected for their number, "
            "so they need more than an interval that misses 0."
        )
    if hidden := len(measures) - len(shown):
        notes.append(f"{hidden:,} minor measures are not shown; --format json has them.")
    show(style, " ".join(notes))
