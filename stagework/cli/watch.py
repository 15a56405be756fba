"""`stagework watch`: validate a running training's checkpoints from a second process."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from stagework.core.errors import StageworkError, listing
from stagework.core.files import read_json
from stagework.core.log import say
from stagework.core.params import parse_settings
from stagework.engine import state
from stagework.engine.checkpoints import Damaged, list_checkpoints, read_checkpoint
from stagework.engine.devices import choose_device, memory_advice, set_up
from stagework.engine.job import Job
from stagework.engine.saved import build_model, plain_weights
from stagework.engine.team import Team
from stagework.engine.validation import Validator

_POLL_SECONDS = 0.2


@memory_advice()
def main(run: str) -> None:
    folder = _await_run(run)
    described = read_json(folder / state.RUN_FILE)
    settings, device = (
        parse_settings(described["settings"], folder / state.RUN_FILE),
        choose_device(),
    )
    set_up(device, settings.train)
    job = Job.open(settings, device, Team(), Path(described["root"]))
    validator = Validator(settings, job.learner, job.chunks, job.team)
    model = build_model(job.learner, settings.model).to(device)
    say(f"Watching {folder.name}: {settings.task}, {settings.model}. Waiting for a checkpoint.")
    for saved in _checkpoints(folder):
        averaged = saved["average"] and saved["average"]["count"]
        model.load_state_dict(
            plain_weights(saved["average"]["weights"] if averaged else saved["model"])
        )
        for name, found in validator.measure(model, should_stop=lambda: False).items():
            shown = dict.fromkeys([validator.monitor, "loss", *list(found)[:3]])
            say(
                f"Step {saved['step']:,}  {name}  "
                + "  ".join(f"{measure} {found[measure]:.4f}" for measure in shown)
            )
    say("The run has ended.")


def _await_run(name: str) -> Path:
    said = False
    while True:
        found = [file.parent for file in state.runs_folder().glob(f"*/{state.RUN_FILE}")]
        running = [
            folder for folder in found if folder.name.startswith(name) and state.is_running(folder)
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
    """Always the newest, so a slow watcher skips checkpoints rather than fall behind."""
    last_path = last_step = None
    while True:
        is_running = state.is_running(folder)
        newest = list_checkpoints(folder)[-1:]
        if newest and newest[0] != last_path:
            last_path = newest[0]
            with suppress(FileNotFoundError, Damaged):  # the run deletes old checkpoints
                saved = read_checkpoint(last_path)
                if saved["step"] != last_step:
                    last_step = saved["step"]
                    yield saved
        elif is_running:
            time.sleep(_POLL_SECONDS)
        else:
            return
