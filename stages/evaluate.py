"""Score the best model and the baselines on the test split."""

from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from stagework.config.encoder import ENCODERS
from stagework.config.settings import Settings, parse_settings
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.files import write_atomically, write_json
from stagework.core.log import detail, is_verbose, say, say_briefly, say_table
from stagework.core.notes import read_notes
from stagework.devices.chunks import Chunks
from stagework.devices.memory import memory_advice
from stagework.devices.setup import choose_device, set_up
from stagework.evaluation.measures import Measure, as_metrics
from stagework.evaluation.metric_summary import MetricSummary
from stagework.evaluation.scoring import (
    listed_measures,
    open_chunks,
    score_rows,
    tested_measures,
)
from stagework.evaluation.stored_results import StoredResults, save_baselines, score_name
from stagework.inputs.input import input_kinds
from stagework.pretrained.embeddings import cached_embeddings
from stagework.project.stage_inputs import StageInputs
from stagework.report.against_baseline import against_baselines
from stagework.report.candidates import write_candidates
from stagework.report.curves import draw_curves
from stagework.report.page import ReportHeader, skip_warnings, trained_on_notes, write_report
from stagework.serving.additions import call_on_test
from stagework.serving.baselines import baseline_results, linear_results
from stagework.serving.mistake_reasons import explain_mistakes
from stagework.serving.model_card import measures_section, model_card
from stagework.serving.reporting import make_reporter, write_details
from stagework.serving.saved import SavedModel, trained_on_file
from stagework.serving.suspect_labels import write_suspects
from stagework.splitting.trained_on import TRAINED_ON, was_trained_on
from stagework.store.columns import Table
from stagework.store.hdf5 import read_table
from stagework.store.splits import LATEST, UNIT
from stagework.task import Evaluation, Learner

_HEADLINE_MEASURES = 3  # the rows of the table in the short log

_MANY_GROUPS = 1000


@memory_advice()
def run(inputs: StageInputs) -> None:
    settings = parse_settings(inputs.params)
    device = choose_device()
    set_up(device, settings.train)
    saved = SavedModel.load(paths.BEST_MODEL, device, embedded=True, with_additions=True)
    learner = saved.learner
    examples = read_table(paths.EXAMPLES)
    test = open_chunks("test", learner, device)
    moved = test.table.meta.get("moved", [])
    if saved.supervised:
        test = Chunks(saved.supervised.input_set.with_texts(test.table, examples), device)
    train = read_table(paths.CHUNKS / "train.h5")
    results = score_rows(learner, saved.model, test)
    candidates = {
        path.stem: read_table(path)
        for path in sorted(paths.BLEND.glob("*.h5"))
        if path.name != TRAINED_ON
    }
    baselines = linear_results(settings.task, learner)
    baselines |= baseline_results(settings.task, learner, train, test)
    trained_on = _trained_on(examples, np.unique(results["example"]))
    if len(trained_on):
        results = _without(results, trained_on)
        baselines = {name: _without(table, trained_on) for name, table in baselines.items()}
        candidates = {name: _without(table, trained_on) for name, table in candidates.items()}
    calibration = saved.card.get("calibration", {})
    evaluation = Evaluation(saved.model, test, results, examples, train, baselines, calibration)
    reporter = make_reporter(saved, settings.sections)
    more = write_details(reporter, evaluation, Path())
    explain_mistakes(saved, paths.BEST_MODEL, False, reporter, evaluation, Path())
    scores = learner.example_scores(results)
    shown = reporter.shown if reporter else ()
    if saved.supervised:
        write_suspects(evaluation, saved.supervised.target.labels, shown[:-1])
    meta = {key: saved.card[key] for key in ("format_version", "settings", "chosen_on_validation")}
    assignment = read_table(paths.ASSIGNMENT)
    meta["units"] = assignment.meta["units"]
    record = StoredResults.of(results, examples, scores, shown, meta, assignment[UNIT])
    record.save(paths.DETAILS)
    save_baselines(paths.DETAILS, baselines)
    measures, caveats = tested_measures(learner), trained_on_notes(len(trained_on))
    more |= write_candidates(candidates, record, measures)
    latest = _latest(record, assignment, measures)
    more |= {f"{LATEST}.{name}": value for name, value in (latest.values if latest else {}).items()}
    measured = MetricSummary.of(results, record.units(), measures, baselines, more)
    answer = [measured.answer("test examples")]
    answer += (
        [latest.answer(f"latest of them ({assignment.meta[LATEST]})").replace("On ", "On the ", 1)]
        if latest
        else []
    )
    if agreement := examples.meta.get("agreement"):
        answer.append(
            f"Two annotators gave the same answer {agreement['share']:.0%} of the time, on the "
            f"{agreement['examples']:,} examples that several labelled."
        )
    caveats += _too_small(measured, settings)
    caveats += [f"Warning: {text}" for text in moved]
    measured.save(paths.DETAILS / "measures.csv")
    write_json(paths.METRICS, {settings.task: _metrics(measured, learner)})
    _report(settings, saved, evaluation, record, measured, answer, caveats)
    call_on_test(learner.custom_additions, saved.card, saved.model, as_metrics(measured.values))


def _latest(
    record: StoredResults, assignment: Table, measures: dict[str, Measure]
) -> MetricSummary | None:
    """Measure the headline on the latest test examples, if the split marks any."""
    tested = np.unique(record.results["example"])
    if LATEST not in assignment or not assignment[LATEST][tested].any():
        return None
    part = record.take(np.flatnonzero(assignment[LATEST][tested]))
    return MetricSummary.of(part.results, part.units(), dict(islice(measures.items(), 1)), {})


def _too_small(measured: MetricSummary, settings: Settings[Any]) -> list[str]:
    if settings.fold is not None or not (reason := measured.why_too_small()):
        return []
    if measured.groups >= _MANY_GROUPS and "mae" in list(measured.measures)[1:]:
        return [f"Warning: a few extreme labels weigh so much that {reason}. Try -S headline=mae."]
    folds = ",".join(map(str, range(settings.split.folds)))
    return [
        f"Warning: the test split is too small to say much: {reason}. Cross-validate with:",
        f"  stagework grid -S fold={folds} && stagework summary",
    ]


def _trained_on(examples: Table, tested: np.ndarray) -> np.ndarray:
    """Find the test examples that `init_from` or `continue_from` brought into training."""
    marks = was_trained_on(trained_on_file(paths.BEST_MODEL), examples, tested)
    if marks is not None and marks.all():
        raise StageworkError(
            f"all {len(tested):,} test examples were trained on, by this model or one that it "
            "started from. Add other test data, or start without train.init_from or continue_from."
        )
    return tested[:0] if marks is None else tested[marks]


def _without(results: Table, examples: np.ndarray) -> Table:
    kept = results.take(np.flatnonzero(~np.isin(results["example"], examples)))
    return Table(kept.columns, results.meta)


def _metrics(measured: MetricSummary, learner: Learner[Any]) -> dict[str, Any]:
    def listed(values: dict[str, float], left_out: set[str]) -> dict[str, float]:
        return as_metrics({name: value for name, value in values.items() if name not in left_out})

    measures = dict(measured.measures)
    unlisted = measures.keys() - listed_measures(learner, measures).keys()
    of_classes = {name for name, measure in measures.items() if measure.is_of_class}
    baselines = {
        name: listed(values, unlisted | of_classes) for name, values in measured.baselines.items()
    }
    return {**listed(measured.values, unlisted), "baseline": baselines}


def _report(
    settings: Settings[Any],
    saved: SavedModel,
    evaluation: Evaluation,
    record: StoredResults,
    measured: MetricSummary,
    answer: list[str],
    caveats: list[str],
) -> None:
    learner = saved.learner
    used = saved.card["settings"]
    baselines = dict(evaluation.baselines)
    if list(saved.card.get("shares", ())) == ["linear"]:  # it would be compared with itself
        del baselines["linear"]
    kind = input_kinds(settings.sections, learner.normaliser.facts).get("")
    encodable = kind if kind in ENCODERS else None
    verdicts = against_baselines(record, baselines, measured.measures, used, encodable)
    answer = [*answer, *verdicts]
    findings = learner.findings(evaluation)
    background = [note for table in cached_embeddings().values() for note in table.meta["notes"]]
    if "linear" in baselines and "about" in baselines["linear"].meta:
        background.insert(0, f"The linear baseline is {baselines['linear'].meta['about']}.")

    draw_curves(paths.PLOTS / "learning_curves.png", paths.CURVES, learner, saved.card["step"])
    warnings = [
        *(text.removeprefix("Warning: ") for text in caveats),
        *read_notes("warning", Path()),
        *skip_warnings(Path()),
    ]
    title = f"{used['task']}: {used['model']} on {used['data']}"
    used["tasks"][settings.task]["evaluate"] = settings.sections.evaluate.model_dump(mode="json")
    header = ReportHeader(title, answer, warnings, [*findings, *background])
    write_report(Path(), header, measured, record, score_name(learner), used)
    paragraphs = [*answer, *caveats, *findings]
    table = measured.table(used["model"], measured.main_names())
    section = measures_section([*paragraphs, *background, measured.interval_note], table)
    write_atomically(paths.TESTED_CARD, model_card(paths.BEST_MODEL, section).encode())
    for paragraph in paragraphs:
        say_briefly(paragraph)
    for paragraph in background:
        detail(paragraph)
    names = measured.without([]) if is_verbose() else measured.main_names()[:_HEADLINE_MEASURES]
    columns, *rows = measured.table(used["model"], names)
    say_table(columns, rows)
    say(f"The report is {paths.REPORT}. To predict: stagework predict {paths.BEST_MODEL} INPUT")
