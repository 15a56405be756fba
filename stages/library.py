"""In a project made by `init`: note the installed code."""

from pathlib import Path

from stagework.config.data import parse_data_settings
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.pipeline.guards import StageInputs
from stagework.pipeline.library import write_locks
from stagework.pipeline.templates import missing_sections


def run(inputs: StageInputs) -> None:
    settings = parse_data_settings(inputs.params)
    task = settings.task
    # DVC would refuse the next stages for a missing key, without saying what to write.
    if missing := missing_sections(inputs.params, task):
        sections = ", ".join(f"{name}: {{}}" for name in missing)
        fix = f"under tasks, add\n  {task}: {{{sections}}}"
        if task in (inputs.params.get("tasks") or {}):
            fix = f"under tasks.{task}, add these keys: {sections}"
        raise StageworkError(
            f"{paths.PARAMS} lacks settings of the task {task}. 'stagework upgrade' writes them, "
            f"or {fix}"
        )
    write_locks(task, settings.data, Path(__file__).parent)
