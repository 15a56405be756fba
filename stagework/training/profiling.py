"""`stagework profile`: write a Chrome trace of a few steps with the current chunks and settings."""

from pathlib import Path

from torch import profiler

from stagework.config.settings import load_settings
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.log import say, say_table
from stagework.devices.memory import memory_advice
from stagework.devices.setup import choose_device, set_up
from stagework.serving.outputs import replacing
from stagework.store.hdf5 import read_table
from stagework.training.context import RunContext
from stagework.training.distributed.process_group import ProcessGroup
from stagework.training.initialise import set_training
from stagework.training.step import TrainStep

_WARM_UP_STEPS = 3


@memory_advice()
def profile(steps: int, output: Path) -> None:
    settings, device = load_settings(), choose_device()
    if read_table(paths.CHUNKS / "train.h5").meta["task"] != settings.task:
        raise StageworkError(f"{paths.CHUNKS} is of another task. Run 'dvc repro chunk' first.")
    set_up(device, settings.train)
    context = RunContext.open(settings, device, ProcessGroup())
    model, loader = context.new_model(), context.loader()
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise StageworkError(f"the model {settings.model} has nothing to train, and so no steps.")
    train_step = TrainStep(settings, context.learner, model, device, context.group)
    set_training(model)

    def take_step(step: int) -> None:
        with profiler.record_function("batch"):
            parts = loader.micro_batches(step)
        with profiler.record_function("forward and backward"):
            record = train_step.backward(step, parts, loader.batch_size(step))
        with profiler.record_function("update"):
            train_step.update(record)

    for step in range(_WARM_UP_STEPS):
        take_step(step)
    with profiler.profile(record_shapes=True) as trace:
        for step in range(steps):
            take_step(_WARM_UP_STEPS + step)
    with replacing(output, lambda start: b'"traceEvents"' in start) as path:
        path.touch()  # torch only logs a path that it cannot write
        trace.export_chrome_trace(str(path))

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
