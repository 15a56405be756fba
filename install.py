"""What `make setup` runs. It needs only the standard library, and refuses before it downloads."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

CPU_INDEX = "https://download.pytorch.org/whl/cpu"
NEEDS_MACOS_14 = ("torch", "onnxruntime")  # in the pinned versions. Earlier ones run on 13


def refusal(python: "tuple[int, ...]", system: str, machine: str, macos: int) -> "str | None":
    if python < (3, 11):
        return "stagework needs Python 3.11 or newer. Try: make PYTHON=python3.11"
    if system not in ("Linux", "Darwin"):
        return f"stagework runs on Linux and macOS, not on {system}. On Windows, use WSL."
    if system == "Darwin" and machine != "arm64":
        return (
            "stagework needs torch 2.13 or newer, and the last one for Intel Macs was 2.2. On "
            "Apple silicon, this Python is an Intel build: use an arm64 one."
        )
    if system == "Darwin" and macos < 13:
        return f"stagework needs macOS 13 or newer, since its libraries have no build for {macos}."
    return None


def pins(constraints: str, macos: int) -> "dict[str, str]":
    found = dict(line.split("==") for line in constraints.split())
    return {name: own for name, own in found.items() if macos != 13 or name not in NEEDS_MACOS_14}


def wants_cpu_build(system: str) -> bool:
    """Only on Linux does the usual build bring CUDA's libraries."""
    chosen = os.environ.get("TORCH") or ("gpu" if shutil.which("nvidia-smi") else "cpu")
    if chosen not in ("cpu", "gpu"):
        sys.exit(f"TORCH is '{chosen}', but it should be cpu or gpu.")
    return system == "Linux" and chosen == "cpu"


def pip(*arguments: str, shown: bool = True) -> bool:
    output = None if shown else subprocess.DEVNULL
    return not subprocess.call([".venv/bin/pip", *arguments], stdout=output, stderr=output)


def install_cpu_build(version: str) -> None:
    print("Taking torch's CPU build. For a GPU: rm -r .venv && make setup TORCH=gpu", flush=True)
    wanted = ("install", "--no-deps", f"torch=={version}+cpu")
    # A mirror or a folder of wheels that pip is set up with comes first.
    if not pip(*wanted, shown=False) and not pip(*wanted, "--index-url", CPU_INDEX):
        failure = f"torch {version} for the CPU could not be had from {CPU_INDEX}."
        if os.environ.get("TORCH"):
            sys.exit(failure)
        print(f"{failure} Taking the usual build, with 3 GB of CUDA libraries.", flush=True)


def has_gpu_build() -> bool:
    found = Path(".venv/lib").glob("python*/site-packages/torch-*.dist-info")
    return any("+cpu" not in folder.name for folder in found)


def main() -> None:
    system, macos = platform.system(), int(re.match(r"\d*", platform.mac_ver()[0])[0] or 0)
    reason = refusal(sys.version_info[:2], system, platform.machine(), macos)
    if reason:
        sys.exit(reason)
    takes_cpu_build = wants_cpu_build(system)
    if not Path(".venv/bin/pip").exists() and subprocess.call(
        [sys.executable, "-m", "venv", ".venv"]
    ):
        sys.exit(1)
    pinned, constraints = pins(Path("constraints.txt").read_text(), macos), ".venv/constraints.txt"
    Path(constraints).write_text("".join(f"{name}=={own}\n" for name, own in pinned.items()))
    if takes_cpu_build and not has_gpu_build():
        install_cpu_build(pinned["torch"])
    if not pip("install", "--constraint", constraints, "--editable", ".[dev,export,serve,tune]"):
        sys.exit(1)


if __name__ == "__main__":
    main()
