"""Fit the linear baseline and score it on the test split, or for a table fit its candidates."""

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
    facts = read_facts(paths.NORMALISER)
    results = Table({})
    settings = parse_data_settings(inputs.params)
    kinds = input_kinds(settings.sections, facts)
    if settings.sections.column_kinds:
        registry.plugin("tasks", settings.task, "baseline").fit_candidates()
    elif kinds and not labels_type(facts).per_position:
        from stagework.supervised.baseline import linear_results  # scikit-learn is slow to import

        results = linear_results(kinds[""], facts, inputs.params.get("headline") or None)
    write_table(paths.LINEAR_RESULTS, results)
