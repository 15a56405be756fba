"""Score the best model and the baselines on the test split."""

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
from stagework.evaluation.scoring import open_chunks, score_rows
from stagework.inference.saved import SavedModel, make_learner
from stagework.pipeline.guards import StageInputs
from stagework.runtime.devices import choose_device, set_up
from stagework.runtime.memory import memory_advice
from stagework.store.columns import Table
from stagework.store.hdf5 import read_table
from stagework.task import Evaluation

_MOST_MEASURES_SHOWN = 32


@memory_advice()
def run(inputs: StageInputs) -> None:
    settings, device = parse_settings(inputs.params), choose_device()
    set_up(device, settings.train)
    saved = SavedModel.load(paths.BEST_MODEL, device, embedded=True)
    learner, measures, used = saved.learner, saved.learner.measures(), saved.card["settings"]
    test, train = open_chunks("test", learner, device), read_table(paths.CHUNKS / "train.h5")
    results = score_rows(learner, saved.model, test)
    kind, of_baselines = settings.sections.input_kind, {}
    if kind:
        of_baselines["linear"] = _linear(inputs, kind, saved, results)
    # A probe's learner gathers only embeddings, and a baseline may read the inputs themselves.
    plain = (
        make_learner(settings.task, learner.settings, learner.normaliser)
        if settings.encoder
        else learner
    )
    for name in plain.baselines:
        baseline = plain.build(name)
        plain.prepare(baseline, train)
        of_baselines[name] = score_rows(plain, baseline.to(device), test)

    for folder in (paths.PLOTS, paths.DETAILS):
        folder.mkdir(parents=True, exist_ok=True)
    examples, more, shown = read_table(paths.EXAMPLES), {}, ()
    if reporter := registry.task_part(settings.task, "Reporter"):
        evaluation = Evaluation(saved.model, test, results, examples, train, of_baselines)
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
    findings = against_linear(record, of_baselines["linear"], measures, used, kind) if kind else []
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


def _linear(inputs: StageInputs, kind: str, saved: SavedModel, results: Table) -> Table:
    """It is fitted here if `baseline` did not run: an older pipeline has no such stage."""
    if "baseline" in inputs.stages and paths.LINEAR_RESULTS.is_file():
        cached = read_table(paths.LINEAR_RESULTS)
        if cached and np.array_equal(cached["example"], results["example"]):
            return cached
    from stagework.baselines.linear import linear_results

    return linear_results(kind, saved.learner.normaliser.facts)
