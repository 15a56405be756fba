"""TensorBoard events, written as they happen."""

import shutil
import time
from pathlib import Path
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary


class Events:
    """Starts the folder afresh from `earlier`, so steps that a crash undid are not shown twice."""

    def __init__(self, folder: Path, earlier: list[list[Any]]) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        self.logged = list(earlier)
        # Unlike SummaryWriter this has no thread, which a full disk would leave hanging.
        self._writer = EventsWriter(str(folder / "events"))
        # A TensorBoard that is already open forgets what it has read of this run.
        self._writer.write_event(Event(step=0, session_log=SessionLog(status=SessionLog.START)))
        for row in earlier:
            self._write(*row)
        self._writer.flush()

    def add(self, step: int, values: dict[str, float]) -> None:
        self.logged.append([time.time(), step, values])
        self._write(*self.logged[-1])
        self._writer.flush()

    def _write(self, moment: float, step: int, values: dict[str, float]) -> None:
        scalars = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self._writer.write_event(Event(wall_time=moment, step=step, summary=Summary(value=scalars)))

    def close(self) -> None:
        self._writer.close()
