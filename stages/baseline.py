"""Fit the candidates that need no training steps: the linear model, the probe and the trees."""

from stagework.config import registry
from stagework.config.data import parse_data_settings
from stagework.core import paths
from stagework.inputs.input import input_kinds
from stagework.project.stage_inputs import StageInputs
from stagework.store.columns import Table
from stagework.store.hdf5 import write_table
from stagework.store.normaliser import read_facts
from stagework.targets.labels import labels_type


def run(inputs: StageInputs) -> None:
    facts, settings = read_facts(paths.NORMALISER), parse_data_settings(inputs.params)
    if not input_kinds(settings.sections, facts) or labels_type(facts).per_position:
        write_table(paths.LINEAR_RESULTS, Table({}))
        return
    from stagework.supervised.candidates.baseline import Baseline  # scikit-learn is slow to import

    (baseline := Baseline(settings.sections)).run()
    if settings.sections.column_kinds:
        registry.plugin("tasks", settings.task, "baseline").fit_trees(baseline)
    baseline.write_suspects()
