"""Write `report.html`, a single file that embeds its pictures, style and script."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from stagework.config.settings import flattened
from stagework.core import paths
from stagework.core.files import read_csv, read_json, write_atomically
from stagework.core.log import cell_text, printable, shortened
from stagework.core.notes import read_notes
from stagework.evaluation.metric_summary import MetricSummary
from stagework.evaluation.stored_results import StoredResults, shown_score
from stagework.store.labels import MOST_LABELS

_NUMBER = re.compile(r"([-+]?[\d,.]+(e[-+]?\d+)?( to .*)?)?")
PLAYERS, MARKED_TEXTS = "players.json", "marked_texts.json"  # among the details
_LONG_TEXT = 50  # characters
_MOST_ROWS, _MOST_TALLIED = 2000, 25
_MOST_WORST, _MOST_PAIRS, _MOST_NOTES = 100, 15, 40


def trained_on_notes(count: int | None) -> list[str]:
    why = "the model, or one that it started from, was trained on them or on copies"
    some = "example is" if count == 1 else "examples are"
    return [f"{count:,} more {some} left out, since {why}."] if count else []


def skip_warnings(root: Path) -> list[str]:
    count = sum(1 for _ in read_csv(root / paths.SKIPPED)) - 1
    return [f"{count:,} of the data's files and rows were skipped."] if count else []


@dataclass(frozen=True)
class Column:
    name: str
    kind: str  # `number`, `name` or `prose`, which decides its width and its sorting
    cells: list[tuple[str, str]]  # each with its interval, if it has one


def columns_of(rows: Iterable[Sequence[object]]) -> list[Column]:
    """Turn a header and rows into columns. `x_low` and `x_high` become the interval of `x`."""
    header, *body = [list(map(str, row)) for row in rows] or [[]]
    cells = dict(zip(header, map(list, zip(*body, strict=True)), strict=False))
    intervals = {
        name: list(zip(cells[f"{name}_low"], cells[f"{name}_high"], strict=True))
        for name in cells
        if {f"{name}_low", f"{name}_high"} <= cells.keys()
    }
    ends = {f"{name}_{end}" for name in intervals for end in ("low", "high")}
    columns = []
    for name in (name for name in cells if name not in ends):
        spans = intervals.get(name, [("", "")] * len(body))
        written = [f"{low} to {high}" if low else "" for low, high in spans]
        columns.append(
            Column(name, _kind(name, cells[name]), list(zip(cells[name], written, strict=True)))
        )
    return columns


def _kind(name: str, cells: list[str]) -> str:
    if all(map(_NUMBER.fullmatch, cells)):
        return "number"
    is_long = name not in ("id", "label", "predicted") and max(map(len, cells)) > _LONG_TEXT
    return "prose" if is_long or name.startswith("text") else "name"


def csv_columns(path: Path, most: int = _MOST_ROWS) -> list[Column] | None:
    return columns_of(islice(read_csv(path), most + 1)) if path.exists() else None


def tally(path: Path, by: list[str], example: list[str]) -> list[Column] | None:
    """Count a CSV file's rows by the columns `by`, and name the first row of each kind."""
    if not path.exists():
        return None
    counts: Counter[tuple[str, ...]] = Counter()
    first: dict[tuple[str, ...], str] = {}
    rows = read_csv(path)
    header = next(rows)
    for cells in rows:
        row = dict(zip(header, cells, strict=True))
        kind = tuple(row[name] for name in by)
        counts[kind] += 1
        first.setdefault(kind, ":".join(filter(None, (row[name] for name in example))))
    listed = (
        [f"{count:,}", *kind, first[kind]] for kind, count in counts.most_common(_MOST_TALLIED)
    )
    return columns_of([["count", *by, "first"], *listed])


@dataclass(frozen=True)
class ReportHeader:
    """The paragraphs at the top of the page."""

    title: str
    answer: Sequence[str]
    warnings: Sequence[str]
    findings: Sequence[str]


def write_report(
    root: Path,
    header: ReportHeader,
    measured: MetricSummary,
    record: StoredResults,
    score_name: str,
    settings: dict[str, Any],
) -> None:
    """Write the report under `root`, from the plots, details and skipped files that are there."""
    details = root / paths.DETAILS
    mistakes = csv_columns(details / "mistakes.csv")
    structures = csv_columns(details / "structures.csv")
    shown_elsewhere = [name for name, measure in measured.measures.items() if measure.interval]
    shown_elsewhere += [name for name in measured.values if name.startswith("candidate.")]
    pictures = sorted(
        (root / paths.PLOTS).glob("*.png"), key=lambda path: (path.stem == "learning_curves", path)
    )
    environment = jinja2.Environment(
        autoescape=True,
        finalize=_printable_cell,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    script = _template(".js")
    page = environment.from_string(_template(".html")).render(
        style=Markup(_template(".css")),
        script=Markup(script),
        # The browser runs this script and no other, whatever the data holds.
        script_hash=Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
        header=header,
        warnings=header.warnings[:_MOST_NOTES],
        measures=columns_of(measured.table(settings["model"], measured.without(shown_elsewhere))),
        interval_note=measured.interval_note,
        candidates=csv_columns(details / "candidates.csv"),
        importance=csv_columns(details / paths.IMPORTANCE.name),
        slices=csv_columns(details / "slices.csv"),
        pairs=csv_columns(details / "confused_pairs.csv", _MOST_PAIRS),
        labels=csv_columns(details / "labels.csv", MOST_LABELS),
        mistakes=mistakes,
        structures=structures,
        worst=_worst(record, score_name) if mistakes is None and not structures else None,
        players=[
            player | {"source": _embedded(details / player["file"], "audio/flac")}
            for player in _listed(details / PLAYERS)
        ],
        marked_texts=_listed(details / MARKED_TEXTS),
        wrong_labels=csv_columns(details / "likely_wrong_labels.csv"),
        reasons=csv_columns(details / "reasons.csv"),
        suspects=csv_columns(details / "suspect_labels.csv", _MOST_PAIRS),
        pictures={path.stem.replace("_", " "): _embedded(path) for path in pictures},
        inferred=read_notes("inferred", root)[:_MOST_NOTES],
        skipped=tally(root / paths.SKIPPED, ["reason"], ["file", "line"]),
        leaks=tally(root / paths.LEAKS, ["same", "split", "other_split"], ["id"]),
        conflicts=csv_columns(root / paths.CONFLICTS, _MOST_WORST),
        settings=settings,
        all_settings=columns_of([["setting", "value"], *flattened(settings).items()]),
    )
    write_atomically(root / paths.REPORT, page.encode())


def is_report(start: bytes) -> bool:
    """Whether these are the first bytes of a report."""
    return start.lstrip().startswith(b"<!doctype html>") and b"script-src 'sha256-" in start


def _template(suffix: str) -> str:
    return Path(__file__).with_suffix(suffix).read_text("utf-8")


def _printable_cell(value: object) -> object:
    return printable(shortened(value, 3000)) if type(value) is str else value


def _listed(path: Path) -> list[dict[str, Any]]:
    return read_json(path) if path.exists() else []


def _embedded(path: Path, kind: str = "image/png") -> str:
    return Markup(f"data:{kind};base64,") + base64.b64encode(path.read_bytes()).decode()


def _worst(record: StoredResults, score_name: str) -> list[Column]:
    worst = np.argsort(record.scores, kind="stable")[:_MOST_WORST]
    rows = (
        [record.examples["id"][row], cell_text(shown_score(record.scores[row], score_name))]
        for row in worst
    )
    return columns_of([["id", score_name], *rows])
