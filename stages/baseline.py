"""Fit the linear baseline, and score it on the test split."""

from stagework.config.data import parse_data_settings
from stagework.core import paths
from stagework.project.stage_inputs import StageInputs
from stagework.store.columns import Table
from stagework.store.hdf5 import write_table
from stagework.store.normaliser import read_facts


def run(inputs: StageInputs) -> None:
    results = Table({})
    if kind := parse_data_settings(inputs.params).sections.linear_features:
        from stagework.supervised.baseline import linear_results  # scikit-learn is slow to import

        results = linear_results(kind, read_facts(paths.NORMALISER))
    write_table(paths.LINEAR_RESULTS, results)
