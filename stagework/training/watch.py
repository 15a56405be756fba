"""`stagework watch`: validate a running training's checkpoints from a second process."""

import time
from collections.abc import Iterator
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any

from stagework.config.settings import parse_settings
from stagework.core.errors import StageworkError, listing
from stagework.core.files import read_json
from stagework.core.log import figure, say
from stagework.devices.memory import memory_advice
from stagework.devices.setup import choose_device, set_up
from stagework.training.checkpoint.files import (
    Damaged,
    FrozenWeights,
    list_checkpoints,
    read_checkpoint,
)
from stagework.training.checkpoint.run_folder import RUN_FILE, is_running, runs_folder
from stagework.training.context import RunContext
from stagework.training.distributed.process_group import ProcessGroup
from stagework.training.hooks.averaging import WeightAveraging
from stagework.training.validation import Validator

_POLL_SECONDS = 0.2


@memory_advice()
def watch(run: str) -> None:
    folder, device = _await_run(run), choose_device()
    described = read_json(folder / RUN_FILE)
    with chdir(described["root"]):  # a `--temp` run has a copy of the project
        settings = parse_settings(described["settings"], folder / RUN_FILE)
        set_up(device, settings.train)
        context = RunContext.open(settings, device, ProcessGroup())
        model = context.new_model()
    frozen = FrozenWeights(model, context.pretrained)
    validator = Validator(settings, context.learner, context.chunks, context.group)
    say(f"Watching {folder.name}: {settings.task}, {settings.model}. Waiting for a checkpoint.")

    for saved in _checkpoints(folder):
        average = saved["hooks"].get(WeightAveraging.name)
        weights = average["weights"] if average and average["count"] else saved["model"]
        model.load_state_dict(frozen.put_back(weights))
        for name, values in validator.measure(model, should_stop=lambda: False)[0].items():
            shown = dict.fromkeys([validator.monitor, "loss", *list(values)[:3]])
            say(
                f"Step {saved['step']:,}  {name}  "
                + "  ".join(f"{measure} {figure(values[measure])}" for measure in shown)
            )
    say("The run has ended.")


def _await_run(name: str) -> Path:
    said = False
    while True:
        folders = [file.parent for file in runs_folder().glob(f"*/{RUN_FILE}")]
        running = [
            folder for folder in folders if folder.name.startswith(name) and is_running(folder)
        ]
        if len(running) > 1:
            raise StageworkError(
                f"several runs are training. Name one: {listing(f.name for f in running)}."
            )
        if running:
            return running[0]
        if not said:
            say("Waiting for a training to start.")
            said = True
        time.sleep(_POLL_SECONDS)


def _checkpoints(folder: Path) -> Iterator[dict[str, Any]]:
    """Yield the newest each time, so that a slow watcher skips checkpoints and keeps up."""
    last_path = last_step = None
    while True:
        is_active = is_running(folder)
        newest = list_checkpoints(folder)[-1:]
        if newest and newest[0] != last_path:
            last_path = newest[0]
            with suppress(FileNotFoundError, Damaged):  # the run deletes old checkpoints
                saved = read_checkpoint(last_path)
                if saved["step"] != last_step:
                    last_step = saved["step"]
                    yield saved
        elif is_active:
            time.sleep(_POLL_SECONDS)
        else:
            return
