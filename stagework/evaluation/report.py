"""`report.html`: one file, with its pictures, style and script inside."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from stagework.config.settings import flattened
from stagework.core import paths
from stagework.core.files import write_atomically
from stagework.core.log import cell_text, printable, shortened
from stagework.core.notes import read_notes
from stagework.evaluation.measured import Measured
from stagework.evaluation.record import Record, shown_score
from stagework.evaluation.report_tables import Column, columns_of, csv_columns, tally
from stagework.store.labels import MOST_LABELS

_MOST_WORST, _MOST_PAIRS, _MOST_NOTES = 100, 15, 40


@dataclass(frozen=True)
class Opening:
    """The paragraphs at the top of the page."""

    title: str
    answer: Sequence[str]
    warnings: Sequence[str]
    findings: Sequence[str]


def write_report(
    root: Path,
    opening: Opening,
    measured: Measured,
    record: Record,
    score_name: str,
    settings: dict[str, Any],
) -> None:
    """`root` has a project's layout, with the plots, the details and what `ingest` skipped."""
    details = root / paths.DETAILS
    mistakes = csv_columns(details / "mistakes.csv")
    structures = csv_columns(details / "structures.csv")
    in_own_table = (name for name, own in measured.measures.items() if own.interval)
    pictures = sorted(
        (root / paths.PLOTS).glob("*.png"), key=lambda path: (path.stem == "learning_curves", path)
    )
    environment = jinja2.Environment(
        autoescape=True, finalize=_harmless, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    script = _part(".js")
    page = environment.from_string(_part(".html")).render(
        style=Markup(_part(".css")),
        script=Markup(script),
        # The browser runs this script and no other, whatever the data holds.
        script_hash=Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
        opening=opening,
        warnings=opening.warnings[:_MOST_NOTES],
        measures=columns_of(measured.table(settings["model"], measured.without(in_own_table))),
        covers=measured.covers,
        pairs=csv_columns(details / "confused_pairs.csv", _MOST_PAIRS),
        labels=csv_columns(details / "labels.csv", MOST_LABELS),
        mistakes=mistakes,
        structures=structures,
        worst=_worst(record, score_name) if mistakes is None and not structures else None,
        wrong_labels=csv_columns(details / "likely_wrong_labels.csv"),
        pictures={path.stem.replace("_", " "): _embedded(path) for path in pictures},
        inferred=read_notes("inferred", root)[:_MOST_NOTES],
        skipped=tally(root / paths.SKIPPED, ["reason"], ["file", "line"]),
        leaks=tally(root / paths.LEAKS, ["same", "split", "other_split"], ["id"]),
        settings=settings,
        all_settings=columns_of([["setting", "value"], *flattened(settings).items()]),
    )
    write_atomically(root / paths.REPORT, page.encode())


def is_report(start: bytes) -> bool:
    """Whether a file that begins so is one of these pages."""
    return start.lstrip().startswith(b"<!doctype html>") and b"script-src 'sha256-" in start


def _part(suffix: str) -> str:
    return Path(__file__).with_suffix(suffix).read_text("utf-8")


def _harmless(value: object) -> object:
    return printable(shortened(value, 3000)) if type(value) is str else value


def _embedded(path: Path) -> str:
    return Markup("data:image/png;base64,") + base64.b64encode(path.read_bytes()).decode()


def _worst(record: Record, score_name: str) -> list[Column]:
    worst = np.argsort(record.scores, kind="stable")[:_MOST_WORST]
    rows = (
        [record.examples["id"][row], cell_text(shown_score(record.scores[row], score_name))]
        for row in worst
    )
    return columns_of([["id", score_name], *rows])
