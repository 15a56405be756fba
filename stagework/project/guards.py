"""Run a stage, checking the settings before it and its inputs after it."""

import importlib
import os
from typing import Any

from stagework.config.params import read_yaml
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.interrupts import stop_when_orphaned
from stagework.project.locks import check_lock
from stagework.project.stage_inputs import StageInputs

# In a project's dvc.yaml. Raise it when a release changes the pipeline, so that `upgrade` is run.
PIPELINE_MARK = {"stagework_pipeline": 6}


def run_stage(stage: str, package: str) -> None:
    if "DVC_STAGE" in os.environ or "TORCHELASTIC_RUN_ID" in os.environ:
        stop_when_orphaned()
    if is_outdated(read_yaml(paths.PIPELINE)["stages"]):
        raise StageworkError("this project is of an earlier release. Run 'stagework upgrade'.")
    inputs = StageInputs(stage)
    check_settings(inputs)
    if "DVC_STAGE" in os.environ and stage != "library":
        check_lock(stage, inputs.code)
    importlib.import_module(f"{package}.{stage}").run(inputs)
    # Another node caches nothing, and starts while DVC on the first one rewrites the locks.
    if os.environ.get("PET_NODE_RANK", "0") == "0":
        inputs.check_unchanged()


def is_outdated(stages: dict[str, Any]) -> bool:
    return stages.get("library", {}).get("meta") != PIPELINE_MARK


def check_settings(inputs: StageInputs) -> None:
    """Check all settings now, so that a mistake in a later stage's settings costs no time.

    The check can stop a stage but cannot change its outputs. So the schemas that it imports do not
    count as the stage's dependencies: the stage parses its settings again.
    """
    from stagework.config.settings import check_params

    check_params(inputs.params, every_task=inputs.stage in ("library", "evaluate"))
