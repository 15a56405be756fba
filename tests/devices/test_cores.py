"""Sharing a machine. How fast that is, `benchmarks/busy.py` measures."""

import os
import subprocess
import sys

import psutil
import pytest

from stagework.core import cores
from stagework.devices import setup as devices
from tests.projects import REPOSITORY

MODEL = "tests/released/e13803b/text/model"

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


@pytest.mark.parametrize(
    ("given", "loads", "expected"),
    [
        ({}, [100, 100, 0], "0"),
        ({}, [100, 20, 100], "300000"),
        ({"GOMP_SPINCOUNT": "5"}, [100, 100, 0], "5"),
        ({"OMP_WAIT_POLICY": "ACTIVE"}, [100, 100, 0], None),
    ],
)
def test_threads_sleep_on_busy_cores_unless_the_user_chose(monkeypatch, given, loads, expected):
    monkeypatch.setattr(os, "environ", dict(given))
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 3)
    monkeypatch.setattr("psutil.cpu_percent", lambda *_, **__: loads)
    cores.limit_busy_waiting()
    assert os.environ.get("GOMP_SPINCOUNT") == expected


@pytest.mark.parametrize(
    "code",
    [
        f"from stagework.cli.main import main; main(['predict', {MODEL!r}, 'input'])",
        f"import stagework; stagework.load({MODEL!r})",
        "from stages.__main__ import main; main('train')",
    ],
)
def test_busy_waiting_is_limited_before_torch_loads(code):
    stop_at_torch = (
        "import os, sys\n"
        "os.environ.pop('GOMP_SPINCOUNT', None); os.environ.pop('OMP_WAIT_POLICY', None)\n"
        "def stop(event, details):\n"
        "    if event == 'import' and details[0] == 'torch':\n"
        "        print(os.environ.get('GOMP_SPINCOUNT'), flush=True); os._exit(0)\n"
        "sys.addaudithook(stop)\n"
    )
    printed = subprocess.check_output([sys.executable, "-c", stop_at_torch + code], cwd=REPOSITORY)
    assert printed.split() in ([b"0"], [b"300000"])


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
