"""`stagework score`: a saved model's measures on new labelled data, without a project."""

import json
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from stagework.config.overrides import parse_overrides
from stagework.config.settings import flattened
from stagework.core import paths
from stagework.core.errors import StageworkError, listing
from stagework.core.log import say
from stagework.core.markdown import show
from stagework.core.notes import read_notes
from stagework.devices.memory import memory_advice
from stagework.evaluation.measures import as_metrics
from stagework.evaluation.metric_summary import MetricSummary
from stagework.evaluation.scoring import tested_measures
from stagework.evaluation.stored_results import score_name
from stagework.evaluation.verdict_text import examples_listed, show_comparison
from stagework.evaluation.verdicts import TestedRun, compare, tested_run
from stagework.report.page import (
    ReportHeader,
    is_report,
    skip_warnings,
    trained_on_notes,
    write_report,
)
from stagework.serving.card import member_folders, read_card
from stagework.serving.mistake_reasons import explain_mistakes
from stagework.serving.new_data import Scored, score_new_data
from stagework.serving.outputs import refuse_input, replacing
from stagework.serving.reporting import write_details
from stagework.serving.saved import saved_code


@memory_advice()
def score_model(
    model: Path,
    input: Path,
    against: Path | None,
    report: Path | None,
    settings: list[str],
    trust_code: bool,
    format: str,
) -> None:
    _check_paths(model, against, report)
    if report:
        refuse_input(report, [input])
    given = parse_overrides(settings).items()
    overrides = {key.rpartition("ingest.")[2]: value for key, value in given if value is not None}
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder, redirect_stdout(sys.stderr):
        root, comparison = Path(folder, "model"), None
        scored = score_new_data(model, input, overrides, trust_code, root)
        if against:
            with redirect_stdout(StringIO()):  # how the data was read has been said
                rival = score_new_data(against, input, overrides, trust_code, Path(folder, "rival"))
            sides = [_run(against, rival)], [_run(model, scored)]
            comparison = compare(*sides, examples=examples_listed(format), about="files")
        record, measures = scored.record, tested_measures(scored.saved.learner)
        measured = MetricSummary.of(record.results, record.units(), measures, {})
        warnings = _warnings(scored)
        if reason := measured.why_too_small():
            warnings.append(f"This data is too small to say much: {reason}.")
        if report:
            answer = [measured.answer("examples"), *([comparison["summary"]] if comparison else [])]
            write_details(scored.reporter, scored.evaluation, root)
            with saved_code(member_folders(model)[0], trust_code):
                explain_mistakes(
                    scored.saved, model, trust_code, scored.reporter, scored.evaluation, root
                )
            title = f"{model} on {input}"
            _write_report(root, title, answer, warnings + scored.drift, scored, measured)
            with replacing(report, is_report) as path:
                path.write_bytes((root / paths.REPORT).read_bytes())
            say(f"The report is {report}")

    if format == "json":
        print(json.dumps(_as_json(scored, measured, warnings + scored.drift, comparison), indent=2))
        return
    show(format, measured.answer("examples"))
    for warning in warnings:
        show(format, f"Warning: {warning}")
    header, *rows = measured.table("value", measured.main_names())
    show(format, measured.interval_note, header, rows)
    if comparison:
        show_comparison(comparison, format)
    for warning in scored.drift:
        show(format, f"Warning: {warning}")


def _check_paths(model: Path, against: Path | None, report: Path | None) -> None:
    cards = (read_card(member_folders(folder)[0]) for folder in (model, against) if folder)
    tasks = [card["settings"]["task"] for card in cards]
    if len(set(tasks)) > 1:
        raise StageworkError(f"{model} is for {tasks[0]} and {against} for {tasks[1]}.")
    if report and (report.suffix.lower() not in (".html", ".htm") or report.is_dir()):
        raise StageworkError(f"--report: {report} should name a file that ends in .html.")


def _run(folder: Path, scored: Scored) -> TestedRun:
    settings = flattened(scored.saved.card["settings"])
    return tested_run(str(folder), scored.record, scored.saved.learner, settings)


def _warnings(scored: Scored) -> list[str]:
    learner, warnings = scored.saved.supervised, trained_on_notes(scored.trained_on)
    if scored.trained_on is None:
        warnings.append(
            "Away from its project, this model cannot tell whether it was trained on any of these "
            "examples."
        )
    if (unknown := scored.unknown_labels) and learner:
        names = listing((f"'{label}' ({count:,})" for label, count in unknown.items()), 20)
        effect = learner.target.unknown_labels_effect
        warnings.append(f"The model never saw these labels, {effect}: {names}.")
    return warnings


def _write_report(
    root: Path,
    title: str,
    answer: list[str],
    warnings: list[str],
    scored: Scored,
    measured: MetricSummary,
) -> None:
    learner = scored.saved.learner
    warnings = [*warnings, *read_notes("warning", root), *skip_warnings(root)]
    header = ReportHeader(title, answer, warnings, learner.findings(scored.evaluation))
    settings = scored.saved.card["settings"]
    write_report(root, header, measured, scored.record, score_name(learner), settings)


def _as_json(
    scored: Scored, measured: MetricSummary, warnings: list[str], comparison: dict[str, Any] | None
) -> dict[str, Any]:
    intervals = measured.intervals
    return {
        "task": scored.saved.card["settings"]["task"],
        "examples": measured.examples,
        "headline": next(iter(measured.measures)),
        "measures": as_metrics(measured.values),
        "intervals": {name: list(interval) for name, interval in intervals.items() if interval},
        "covers": measured.interval_note,
        "unseen_labels": scored.unknown_labels,
        "trained_on": scored.trained_on,
        "warnings": warnings,
        "against": comparison,
    }
