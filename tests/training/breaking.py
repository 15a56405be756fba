"""Breaking a training off, and showing that the next one really goes on from there."""

import contextlib
import io
import os
import re
import signal

import pytest
from tensorboardX.proto.event_pb2 import Event

from stagework.training.step import TrainStep


class Killed(BaseException):
    pass


def kill():
    raise Killed


def terminate():
    os.kill(os.getpid(), signal.SIGTERM)


def break_off(project, owner, method, call, action, expected):
    """Train, with `action` done at that call of the method."""
    original, calls = getattr(owner, method), []

    def counted(*arguments, **options):
        calls.append(None)
        if len(calls) == call:
            action()
        return original(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(expected) as caught:
        patch.setattr(owner, method, counted)
        project.run("train")
    return caught.value


def resume(project, step=None):
    """Train, and check that only the steps after the checkpoint's were taken.

    Equal outputs alone prove nothing: a run that starts again from zero gives them too.
    """
    update, taken = TrainStep.update, []
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()) as log:
        patch.setattr(
            TrainStep, "update", lambda *given: (taken.append(given[1].step), update(*given))
        )
        project.run("train")
    print(log.getvalue(), end="")
    (first,) = map(int, re.findall(r"Resuming from step (\d+)", log.getvalue()))
    assert first > 0
    assert step in (None, first)
    if "Training again with mirroring" in log.getvalue():  # which is a run of its own
        taken = taken[: taken.index(0)]
        assert taken == list(range(first, first + len(taken)))
    else:
        assert taken == list(range(first, project.card("last")["step"]))
    return project


def logged_steps(project, tag):
    (path,) = project.root.glob(".stagework/tensorboard/*/events*")
    content, steps = path.read_bytes(), []
    while content:
        size = int.from_bytes(content[:8], "little")
        event = Event.FromString(content[12 : 12 + size])
        steps += [event.step for value in event.summary.value if value.tag == tag]
        content = content[16 + size :]
    return steps
