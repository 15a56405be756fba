"""Sharing a machine. How fast that is, `benchmarks/busy.py` measures."""

import os
import subprocess
import sys

import psutil
import pytest

from stagework.core import cores
from stagework.devices import setup as devices
from stagework.devices import spinning
from tests.projects import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="quotas and GNU's OpenMP")


@pytest.mark.parametrize(
    ("quota", "given", "expected", "each"),
    [(4, None, "4", 2), (12, None, "8", 2), (16, None, None, 2), (2, "4", "4", 4)],
)
def test_a_quota_limits_the_threads_unless_the_user_chose(
    monkeypatch, quota, given, expected, each
):
    monkeypatch.setattr(os, "environ", {cores.THREADS: given} if given else {})
    monkeypatch.setattr("loky.cpu_count", lambda: quota)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 8)
    monkeypatch.setattr("torch.get_num_threads", lambda: 4)
    cores.keep_to_quota()
    assert (os.environ.get(cores.THREADS), devices.threads_each(2)) == (expected, each)


def test_a_sleeping_team_has_openmps_threads_until_it_is_dismissed():
    def threads():
        return {own.id for own in psutil.Process().threads()}

    before, team = threads(), spinning.SleepingTeam(5)
    team.start()
    wait_until(lambda: len(threads() - before) == 5)
    team.dismiss()
    wait_until(lambda: threads() <= before)
    assert not team.is_alive()


def test_the_team_is_there_only_while_cores_are_short(monkeypatch):
    taken, events = iter([0.1, 2.2, 2.9, 3.5, 1.0, 4.0]), []
    clock = {"now": 0, "others": 0}

    def sleep(_):
        clock["now"] += 1
        clock["others"] += next(taken)

    monkeypatch.setattr(
        spinning, "time", type("", (), {"sleep": sleep, "monotonic": lambda: clock["now"]})
    )
    monkeypatch.setattr(spinning, "_seconds_of_others", lambda _: clock["others"])
    for name in ("start", "dismiss"):
        monkeypatch.setattr(
            spinning.SleepingTeam, name, lambda _, name=name: events.append((name, clock["now"]))
        )
    with pytest.raises(StopIteration):
        spinning._watch(set(range(6)), 4)
    assert events == [("start", 3), ("dismiss", 5), ("start", 6)]


@pytest.mark.slow
def test_a_busy_machine_changes_no_bit(prepared):
    project, found = prepared("images").with_code().set({"epochs": 6}), []
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            for variables in ({}, {"OMP_WAIT_POLICY": "PASSIVE"}):
                project.clear_outputs("train")
                project.shell("python -m stages train", OMP_NUM_THREADS="2", **variables)
                found.append(project.outputs(["models"]))
                busy.kill()
        finally:
            busy.kill()
    assert found[0] == found[1]
