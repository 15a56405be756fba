"""Score the best model and the baselines on the test split."""

from typing import Any

from stagework.core import paths, registry
from stagework.core.files import write_json
from stagework.core.inputs import StageInputs
from stagework.core.log import say, say_table
from stagework.core.settings import Settings
from stagework.engine.devices import choose_device, memory_advice, set_up
from stagework.engine.job import open_chunks
from stagework.engine.results import score_rows
from stagework.engine.saved import SavedModel
from stagework.scoring.measures import as_metrics, measure_all
from stagework.scoring.record import Record
from stagework.scoring.report import write_report
from stagework.store.hdf5 import read_table
from stagework.task import Evaluation

_MOST_MEASURES_SHOWN = 32


@memory_advice()
def run(settings: Settings[Any], inputs: StageInputs) -> None:
    device = choose_device()
    set_up(device, settings.train)
    saved = SavedModel.load(paths.BEST_MODEL, device)
    learner, measures = saved.learner, saved.learner.measures()
    test, train = open_chunks("test", learner, device), read_table(paths.CHUNKS / "train.h5")

    results = score_rows(learner, saved.model, test)
    baselines = {}
    for name in learner.baselines:
        baseline = learner.build(name)
        learner.prepare(baseline, train)
        scored = score_rows(learner, baseline.to(device), test)
        baselines[name] = as_metrics(measure_all(measures, scored))

    paths.PLOTS.mkdir(parents=True, exist_ok=True)
    examples, more, shown = read_table(paths.EXAMPLES), {}, ()
    if reporter := registry.task_part(settings.task, "Reporter"):
        evaluation, shown = Evaluation(saved.model, test, results, examples, train), reporter.shown
        more = reporter(settings.sections, learner).write(evaluation, paths.PLOTS, paths.DETAILS)
    own = as_metrics(measure_all(measures, results) | more)
    metrics, used = {**own, "baseline": baselines}, saved.settings.of_training()
    write_json(paths.METRICS, {settings.task: metrics})
    record = Record.of(results, examples, learner.merit(results), shown, {"settings": used})
    record.save(paths.DETAILS)
    used["tasks"][settings.task]["evaluate"] = settings.sections.evaluate.model_dump(mode="json")
    write_report(record, measures, metrics, used)
    say_table(
        ["test", settings.model, *(f"{name} (baseline)" for name in baselines)],
        [
            [name, value, *(found.get(name, "") for found in baselines.values())]
            for name, value in list(own.items())[:_MOST_MEASURES_SHOWN]
        ],
    )
    say(f"The report is {paths.REPORT}")
