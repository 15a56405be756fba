"""Score the best model and the baselines on the test split."""

from typing import Any

import numpy as np

from stagework.config import registry
from stagework.config.settings import parse_settings
from stagework.core import paths
from stagework.core.files import write_json
from stagework.core.log import say, say_table
from stagework.evaluation.against_baseline import against_linear
from stagework.evaluation.measures import as_metrics, measure_all
from stagework.evaluation.record import Record
from stagework.evaluation.report import write_report
from stagework.evaluation.scoring import calibrate, calibrates, open_chunks, score_rows
from stagework.inference.saved import SavedModel, make_learner
from stagework.pipeline.guards import StageInputs
from stagework.runtime.chunks import Chunks
from stagework.runtime.devices import choose_device, set_up
from stagework.runtime.memory import memory_advice
from stagework.store.columns import Table
from stagework.store.hdf5 import read_table
from stagework.targets.reporter import TargetReporter
from stagework.targets.supervised import SupervisedLearner
from stagework.task import Evaluation, Learner

_MOST_MEASURES_SHOWN = 32


@memory_advice()
def run(inputs: StageInputs) -> None:
    settings, device = parse_settings(inputs.params), choose_device()
    set_up(device, settings.train)
    saved = SavedModel.load(paths.BEST_MODEL, device, embedded=True)
    learner, measures, used = saved.learner, saved.learner.measures(), saved.card["settings"]
    test, train = open_chunks("test", learner, device), read_table(paths.CHUNKS / "train.h5")
    results = score_rows(learner, saved.model, test)
    kind, of_baselines = settings.sections.linear_features, {}
    if kind and (linear := _linear(inputs, kind, saved, results)):
        of_baselines["linear"] = linear
    # A probe's learner gathers only embeddings, and a baseline may read the inputs themselves.
    plain = (
        make_learner(settings.task, learner.settings, learner.normaliser)
        if settings.encoder
        else learner
    )
    for name in plain.baselines:
        of_baselines[name] = _baseline(plain, name, train, test)

    for folder in (paths.PLOTS, paths.DETAILS):
        folder.mkdir(parents=True, exist_ok=True)
    examples, more, shown = read_table(paths.EXAMPLES), dict[str, float](), tuple[str, ...]()
    calibration = saved.card.get("calibration", {})
    evaluation = Evaluation(saved.model, test, results, examples, train, of_baselines, calibration)
    usual = TargetReporter if isinstance(learner, SupervisedLearner) else None
    if reporter := registry.task_part(settings.task, "Reporter") or usual:
        more = reporter(settings.sections, learner).write(evaluation, paths.PLOTS, paths.DETAILS)
        shown = reporter.shown

    own = as_metrics(measure_all(measures, results) | more)
    baselines = {
        name: as_metrics(measure_all(measures, of_baselines[name])) for name in of_baselines
    }
    metrics = {**own, "baseline": baselines}
    write_json(paths.METRICS, {settings.task: metrics})
    record = Record.of(
        results, examples, learner.example_scores(results), shown, {"settings": used}
    )
    record.save(paths.DETAILS)
    findings = []
    if "linear" in of_baselines:
        input_kind = settings.sections.input_kind
        findings += against_linear(record, of_baselines["linear"], measures, used, input_kind)
    if isinstance(learner, SupervisedLearner):
        findings += learner.target.findings(evaluation)
    if settings.encoder:
        findings += read_table(paths.EMBEDDINGS).meta["notes"]
    used["tasks"][settings.task]["evaluate"] = settings.sections.evaluate.model_dump(mode="json")
    write_report(record, measures, metrics, used, findings)
    for paragraph in findings:
        say(paragraph)
    say_table(
        ["test", used["model"], *(f"{name} (baseline)" for name in baselines)],
        [
            [name, value, *(found.get(name, "") for found in baselines.values())]
            for name, value in list(own.items())[:_MOST_MEASURES_SHOWN]
        ],
    )
    say(f"The report is {paths.REPORT}")


def _baseline(learner: Learner[Any], name: str, train: Table, test: Chunks) -> Table:
    """Its results on the test split. Like a model, it is calibrated on the validation split."""
    build = learner.build_baseline if isinstance(learner, SupervisedLearner) else learner.build
    baseline, splits = build(name), {"test": test}
    learner.prepare(baseline, train)
    if calibrates(learner):
        splits["valid"] = open_chunks("valid", learner, test.device)
    baseline.to(test.device)
    results = {split: score_rows(learner, baseline, chunks) for split, chunks in splits.items()}
    return calibrate(learner, results)[0]["test"]


def _linear(inputs: StageInputs, kind: str, saved: SavedModel, results: Table) -> Table:
    """It is fitted here if `baseline` did not run: an older pipeline has no such stage."""
    if "baseline" in inputs.stages and paths.LINEAR_RESULTS.is_file():
        cached = read_table(paths.LINEAR_RESULTS)
        if cached and np.array_equal(cached["example"], results["example"]):
            return cached
    from stagework.baselines.linear import linear_results

    return linear_results(kind, saved.learner.normaliser.facts)
