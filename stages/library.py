"""Hash each stage's code, so that DVC reruns the stage when that changes."""

from stagework.config.data import parse_data_settings
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.project.locks import write_locks
from stagework.project.stage_inputs import StageInputs
from stagework.project.templates import missing_sections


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
    write_locks(task, settings.data)
