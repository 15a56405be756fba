"""Assign train, validation and test so that the test split is like new data."""

from stagework.config.split import parse_split_settings
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.notes import Notes
from stagework.project.stage_inputs import StageInputs
from stagework.splitting.assign import Splitter
from stagework.splitting.outputs import write_assignment, write_conflicts, write_leaks
from stagework.store.hdf5 import read_table


def run(inputs: StageInputs) -> None:
    params = parse_split_settings(inputs.params)
    examples, settings, notes = read_table(paths.EXAMPLES), params.split, Notes()
    splitter = Splitter(examples, settings, params.fold, notes)
    assignment = splitter.assign()
    if leaks := write_leaks(examples, assignment, settings):
        if settings.leaks == "fail":
            raise StageworkError(
                f"of the examples, {leaks} Remove them, or set split.leaks to drop."
            )
        notes.inferred(f"Of those left out, {leaks}")
    problem = splitter.check(assignment)  # `normalise` stops at it, so that the split can be read
    write_conflicts(examples, assignment, notes)
    write_assignment(examples, assignment, settings, problem)
    notes.report(paths.SPLIT_NOTES)
