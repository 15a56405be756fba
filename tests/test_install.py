"""What `make setup` decides, with a stand-in for pip."""

import platform
import shutil
from pathlib import Path

import pytest

import install
from tests.projects import REPOSITORY


@pytest.fixture
def set_up(tmp_path, monkeypatch):
    """Runs it on such a machine, and gives the arguments of the installs that it tried."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TORCH", raising=False)
    shutil.copy(REPOSITORY / "constraints.txt", tmp_path)
    Path(".venv/bin").mkdir(parents=True)
    Path(".venv/bin/pip").touch()

    def run(system="Linux", machine="x86_64", macos="", has_gpu=False, has_index=True):
        calls = []

        def pip(*arguments, shown=True):
            calls.append(" ".join(arguments))
            return "--editable" in arguments or (has_index and "--index-url" in arguments)

        monkeypatch.setattr(install, "pip", pip)
        monkeypatch.setattr(platform, "system", lambda: system)
        monkeypatch.setattr(platform, "machine", lambda: machine)
        monkeypatch.setattr(platform, "mac_ver", lambda: (macos,))
        monkeypatch.setattr(shutil, "which", lambda name: has_gpu)
        install.main()
        return [call for call in calls if call.startswith("install")]

    return run


def test_linux_takes_the_cpu_build_unless_there_is_a_gpu_or_one_is_asked_for(set_up, monkeypatch):
    configured, official, rest = set_up()
    assert configured.endswith("+cpu")
    assert official == f"{configured} --index-url {install.CPU_INDEX}"
    assert "--quiet" not in rest
    assert set_up(has_gpu=True) == [rest]
    assert set_up(has_index=False)[-1] == rest
    monkeypatch.setenv("TORCH", "cpu")
    with pytest.raises(SystemExit, match="could not be had"):
        set_up(has_index=False)
    monkeypatch.setenv("TORCH", "gpu")
    assert set_up() == [rest]


@pytest.mark.parametrize(("version", "installs"), [("2.11.0+cpu", 3), ("2.11.0", 1)])
def test_a_later_set_up_keeps_the_kind_of_build(set_up, version, installs):
    Path(f".venv/lib/python3.11/site-packages/torch-{version}.dist-info").mkdir(parents=True)
    assert len(set_up()) == installs


@pytest.mark.parametrize(("macos", "is_pinned"), [("13.6.1", False), ("14.0", True), ("26", True)])
def test_macos_13_takes_the_last_torch_that_it_has(set_up, macos, is_pinned):
    assert len(set_up("Darwin", "arm64", macos)) == 1
    constraints = Path(".venv/constraints.txt").read_text()
    assert ("\ntorch==" in constraints) == is_pinned
    assert "\nnumpy==" in constraints


@pytest.mark.parametrize(
    ("machine", "reason"),
    [
        (("Darwin", "x86_64", "15.1"), "Intel Macs"),
        (("Darwin", "arm64", "12.7"), "macOS 13 or newer"),
        (("Windows", "AMD64"), "WSL"),
    ],
)
def test_a_machine_without_builds_is_refused_at_once(set_up, machine, reason):
    with pytest.raises(SystemExit, match=reason):
        set_up(*machine)
    assert not Path(".venv/constraints.txt").exists()
