"""`report.html`: one file, with its pictures inside."""

import base64
import math
from collections import Counter
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from markupsafe import Markup

from stagework.config.settings import flattened
from stagework.core import paths
from stagework.core.files import read_csv
from stagework.core.log import figure, printable, shortened
from stagework.core.notes import read_notes
from stagework.evaluation.intervals import half_widths
from stagework.evaluation.measures import Measure
from stagework.evaluation.pictures import picture
from stagework.evaluation.record import Record

_LABELS = paths.DETAILS / "labels.csv"
_MOST_ROWS = 25
_MOST_INTERVALS = _MOST_NOTES = 40
_RESAMPLES = 400


def write_report(
    record: Record,
    measures: Mapping[str, Measure],
    metrics: dict[str, Any],
    settings: dict[str, Any],
    findings: list[str],
) -> None:
    """`findings` are paragraphs for the top of the page, the main one first."""
    units = record.units()
    widths = half_widths(
        [(record.results, dict(islice(measures.items(), _MOST_INTERVALS)))], units, _RESAMPLES
    )
    baselines = metrics["baseline"]
    rows = [
        [
            name,
            figure(value),
            f"± {figure(widths[name])}" if math.isfinite(widths.get(name, math.inf)) else "",
        ]
        + [figure(found[name]) if name in found else "" for found in baselines.values()]
        for name, value in metrics.items()
        if name != "baseline"
    ]
    _draw_curves(paths.PLOTS / "learning_curves.png")
    pictures = sorted(
        paths.PLOTS.glob("*.png"), key=lambda path: (path.stem != "learning_curves", path)
    )
    environment = jinja2.Environment(
        autoescape=True, finalize=_harmless, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    page = environment.from_string(Path(__file__).with_suffix(".html").read_text("utf-8")).render(
        settings=settings,
        findings=findings,
        warnings=read_notes("warning")[:_MOST_NOTES],
        tested=len(record.examples),
        measures=[
            [
                "measure",
                settings["model"],
                "95% interval",
                *(f"{name} (baseline)" for name in baselines),
            ],
            *rows,
        ],
        covers=units.covers,
        pictures={path.stem.replace("_", " "): _embedded(path) for path in pictures},
        labels=list(read_csv(_LABELS)) if _LABELS.exists() else [],
        mistakes=_mistakes(record),
        inferred=read_notes("inferred")[:_MOST_NOTES],
        skipped=_tally(paths.SKIPPED, ["reason"], ["file", "line"]),
        leaks=_tally(paths.LEAKS, ["same", "split", "other_split"], ["id"]),
        all_settings=[["setting", "value"], *flattened(settings).items()],
    )
    paths.REPORT.write_text(page, "utf-8")


def _harmless(value: object) -> object:
    return printable(shortened(value, 3000)) if type(value) is str else value


def _embedded(path: Path) -> str:
    return Markup("data:image/png;base64,") + base64.b64encode(path.read_bytes()).decode()


def _draw_curves(path: Path) -> None:
    curves = pd.read_csv(paths.CURVES)
    if not curves["step"].any():  # such as a probe, which is fitted without steps
        return
    with picture(path, 10, 3) as sheet:
        losses, monitored = sheet.subplots(1, 2)
        for column in ("train_loss", "valid_loss"):
            losses.plot(
                curves["epoch"], curves[column], marker=".", label=column.removesuffix("_loss")
            )
        losses.set(xlabel="epoch", title="Loss")
        losses.legend()
        monitored.plot(curves["epoch"], curves["monitored"], marker=".", color="C1")
        monitored.set(xlabel="epoch", title="The monitored measure on the validation split")


def _mistakes(record: Record) -> list[list[Any]]:
    """The task's own list if it wrote one, else the examples with the lowest scores."""
    if (own := paths.DETAILS / "mistakes.csv").exists():
        return list(islice(read_csv(own), _MOST_ROWS + 1))
    worst = np.argsort(record.scores, kind="stable")[:_MOST_ROWS]
    rows = ([record.examples["id"][row], figure(record.scores[row])] for row in worst)
    return [["id", "score"], *rows]


def _tally(path: Path, by: list[str], example: list[str]) -> list[list[Any]]:
    counts: Counter[tuple[str, ...]] = Counter()
    first: dict[tuple[str, ...], str] = {}
    rows = read_csv(path)
    header = next(rows)
    for cells in rows:
        row = dict(zip(header, cells, strict=True))
        kind = tuple(row[name] for name in by)
        counts[kind] += 1
        first.setdefault(kind, ":".join(filter(None, (row[name] for name in example))))
    commonest = counts.most_common(_MOST_ROWS)
    return [
        ["count", *by, "first"],
        *([f"{count:,}", *kind, first[kind]] for kind, count in commonest),
    ]
