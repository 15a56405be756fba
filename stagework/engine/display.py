"""What a person sees of a running training. Timings appear here and in no output."""

import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from stagework.core.log import clock, progress, say
from stagework.engine.events import Events
from stagework.engine.validation import Entry


class Display(ExitStack):
    """Shows nothing until it is opened, which only the team's leader does."""

    def __init__(self, total_steps: int) -> None:
        super().__init__()
        self._total = total_steps
        self._events: Events | None = None
        self._examples, self._waiting, self._computing = 0, 0.0, 0.0
        self._note = ""

    def open(self, events: Path, step: int, logged: list[list[Any]]) -> None:
        self._events = Events(events, logged)
        self.callback(self._events.close)
        self._advance = self.enter_context(progress("Step", self._total, step))
        self._first_step, self._opened = step, time.monotonic()

    @property
    def logged(self) -> list[list[Any]]:
        return self._events.logged if self._events else []

    def tell(self, message: str) -> None:
        if self._events:
            say(message)

    def stepped(self, step: int, examples: int, waiting: float, computing: float) -> None:
        self._examples += examples
        self._waiting += waiting
        self._computing += computing
        if self._events:
            self._advance(step, self._note)

    def _speed(self) -> dict[str, float]:
        seconds = max(self._waiting + self._computing, 1e-9)
        return {
            "examples_per_second": self._examples / seconds,
            "data_share": self._waiting / seconds,
        }

    def log(self, step: int, values: dict[str, float]) -> None:
        if self._events:
            speed = self._speed()
            self._note = (
                f"loss {values['train_loss']:.4f}  {speed['examples_per_second']:,.0f} examples/s"
            )
            self._events.add(
                step,
                {f"train/{name.removeprefix('train_')}": v for name, v in (values | speed).items()},
            )

    def validated(self, entry: Entry, monitor: str, is_best: bool) -> None:
        if not self._events:
            return
        self._events.add(
            entry.step,
            {
                f"{name}/{measure}": value
                for name, found in entry.sets.items()
                for measure, value in found.items()
            },
        )
        words = [f"Epoch {entry.epoch:.4g}", f"step {entry.step:,}"]
        if "train_loss" in entry.training:
            words.append(f"loss {entry.training['train_loss']:.4f}")
        words += [f"{name} {monitor} {found[monitor]:.4f}" for name, found in entry.sets.items()]
        if done := entry.step - self._first_step:
            left = (time.monotonic() - self._opened) / done * (self._total - entry.step)
            words += [
                f"{self._speed()['examples_per_second']:,.0f} examples/s",
                f"ETA {clock(left)}",
            ]
        say("  ".join(words) + ("  (best)" if is_best else ""))

    def summarise(self) -> None:
        if self._examples:
            self.tell(
                f"Time in steps: {self._computing:.1f} s computing and "
                f"{self._waiting:.1f} s waiting "
                f"for data ({self._speed()['data_share']:.1%})"
            )
