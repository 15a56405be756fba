"""A whole run of `train`: claim its state, resume or start, train, and write the outputs."""

import os
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from stagework.core.errors import StageworkError
from stagework.core.files import write_json
from stagework.core.hashing import file_digest
from stagework.core.inputs import StageInputs
from stagework.core.log import say
from stagework.core.settings import Settings
from stagework.engine import overview, state
from stagework.engine.checkpoints import load_newest
from stagework.engine.devices import choose_device, memory_advice, set_up
from stagework.engine.interrupts import Interrupts
from stagework.engine.job import Job
from stagework.engine.ledger import NonFinite
from stagework.engine.loop import Training
from stagework.engine.outputs import Outputs
from stagework.engine.saved import build_model
from stagework.engine.team import join_team, said_once


def train(settings: Settings[Any], inputs: StageInputs) -> None:
    device = choose_device()
    set_up(device, settings.train)
    digests = {path: file_digest(path) for path in inputs.files()}
    key = state.run_key(settings, digests)
    with said_once(), memory_advice(), join_team(device) as team, Interrupts() as interrupts:
        if len(set(team.gather(key))) > 1:
            raise StageworkError(
                "the nodes differ in settings, code or data. "
                "Give them the same checkout and chunks."
            )
        with state.claim(key) if team.leads else nullcontext(Path()) as folder:
            training = _train(Job.open(settings, device, team), folder, interrupts, digests)
            inputs.check_unchanged()  # before the state is given up
            training.pause_if_signalled()


def _train(job: Job, folder: Path, interrupts: Interrupts, digests: dict[Path, str]) -> Training:
    leads = job.team.leads
    if leads:
        overview.say_settings(job.settings, job.device, job.team.size)
        write_json(
            folder / state.RUN_FILE,
            {"root": str(Path.cwd()), "settings": job.settings.of_training()},
        )
    model = job.new_model(say if leads else lambda message: None)
    training = Training(job, model, folder, interrupts)
    saved = job.team.from_leader(load_newest(folder) if leads else None)
    if saved:
        training.restore(saved)
    with training.display as display:
        if leads:
            overview.say_layers(model, training.feed.whole(0))
            name = os.environ.get("DVC_EXP_NAME") or f"{job.settings.task}-{job.settings.model}"
            display.open(
                state.events_folder() / f"{name}-{folder.name}",
                training.step,
                saved["logged"] if saved else [],
            )
        if saved:
            display.tell(f"Resuming from step {training.step:,}")
        if job.settings.train.debug:
            display.tell(f"The latest batches are kept in {folder / 'batches'}")
        try:
            training.run()
        except NonFinite as failure:
            explanation = Outputs(training, digests).explain(failure) if leads else SystemExit(1)
            job.team.highest(0)  # until the leader has saved it all
            raise explanation from None
    best_sets = _measure_best(training)
    if leads:
        Outputs(training, digests).write(best_sets)
    return training


def _measure_best(training: Training) -> dict[str, dict[str, float]]:
    job, validator = training.job, training.validator
    sets = validator.best(validator.monitor).sets
    if job.learner.measures().keys() <= sets["valid"].keys():
        return sets
    model = build_model(job.learner, job.settings.model)
    model.load_state_dict(validator.best_weights[validator.monitor])
    return training.measure(model.to(job.device), everything=True)
