"""`stagework profile`: a Chrome trace of a few steps on the present chunks and settings."""

from pathlib import Path

from torch import profiler

from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.log import say, say_table
from stagework.core.params import load_settings
from stagework.engine.devices import choose_device, memory_advice, set_up
from stagework.engine.initialise import set_training
from stagework.engine.job import Job
from stagework.engine.step import Stepper
from stagework.engine.team import Team
from stagework.store.hdf5 import read_table

_WARM_UP_STEPS = 3


@memory_advice()
def main(steps: int, output: Path) -> None:
    settings, device = load_settings(), choose_device()
    if read_table(paths.CHUNKS / "train.h5").meta["task"] != settings.task:
        raise StageworkError(f"{paths.CHUNKS} is of another task. Run 'dvc repro chunk' first.")
    set_up(device, settings.train)
    job = Job.open(settings, device, Team())
    model, feed = job.new_model(say), job.feed()
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise StageworkError(f"the model {settings.model} has nothing to train, and so no steps.")
    stepper = Stepper(settings, job.learner, model, device, job.team)
    set_training(model)

    def take_step(step: int) -> None:
        with profiler.record_function("batch"):
            parts = feed.parts(step)
        with profiler.record_function("forward and backward"):
            record = stepper.backward(step, parts, len(feed.order.at(step)))
        with profiler.record_function("update"):
            stepper.update(record, stepper.base_rate)

    for step in range(_WARM_UP_STEPS):
        take_step(step)
    with profiler.profile(record_shapes=True) as trace:
        for step in range(steps):
            take_step(_WARM_UP_STEPS + step)
    output.parent.mkdir(parents=True, exist_ok=True)
    output.touch()  # torch only logs a path that it cannot write
    trace.export_chrome_trace(str(output))

    slowest = sorted(
        trace.key_averages(),
        key=lambda event: -event.self_cpu_time_total - event.self_device_time_total,
    )
    say_table(
        ["operation", "calls a step", "host ms a step", "device ms a step"],
        [
            [
                event.key,
                event.count // steps,
                event.self_cpu_time_total / 1e3 / steps,
                event.self_device_time_total / 1e3 / steps,
            ]
            for event in slowest[:15]
        ],
    )
    say(f"Wrote {output}. Open it in chrome://tracing or Perfetto.")
