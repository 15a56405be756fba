"""Write TensorBoard events during training."""

import shutil
import time
from pathlib import Path
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from stagework.training.trainer import Hook, Trainer
from stagework.training.validation import ValidationResult


class TensorBoard(Hook):
    """Write the events. A resumed run rewrites them, so that repeated steps do not show twice."""

    name = "tensorboard"

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._logged: list[list[Any]] = []  # the time, the step and the values

    def on_fit_start(self, trainer: Trainer) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(parents=True)
        # Unlike SummaryWriter this has no thread, which a full disk would leave hanging.
        self._writer = EventsWriter(str(self._folder / "events"))
        trainer.resources.callback(self._writer.close)
        # This makes a TensorBoard that is already open forget what it has read of the run.
        self._writer.write_event(Event(step=0, session_log=SessionLog(status=SessionLog.START)))
        self._write(self._logged)

    def on_log(self, trainer: Trainer, values: dict[str, float]) -> None:
        tagged = {f"train/{name.removeprefix('train_')}": value for name, value in values.items()}
        self._add(trainer.state.step, tagged)

    def on_validation(self, trainer: Trainer, result: ValidationResult) -> None:
        tagged = {
            f"{name}/{measure}": value
            for name, values in result.sets.items()
            for measure, value in values.items()
        }
        self._add(result.step, tagged)

    def _add(self, step: int, values: dict[str, float]) -> None:
        self._logged.append([time.time(), step, values])
        self._write(self._logged[-1:])

    def _write(self, rows: list[list[Any]]) -> None:
        for moment, step, values in rows:
            scalars = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
            event = Event(wall_time=moment, step=step, summary=Summary(value=scalars))
            self._writer.write_event(event)
        self._writer.flush()

    def state_dict(self) -> dict[str, Any]:
        return {"logged": self._logged}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._logged = state["logged"]
