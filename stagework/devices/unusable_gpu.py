"""Telling why torch cannot use a GPU that the machine has, and what to install."""

import os
import shutil
import subprocess
import sys
import warnings
from contextlib import suppress
from functools import cache

import torch

from stagework.core.errors import StageworkError

# The builds of torch, newest first, with the oldest driver and compute capability of each.
_BUILDS = {"cu130": (580, 7.5), "cu126": (525, 5.0)}


def gpu_count() -> int:
    with warnings.catch_warnings(action="ignore"):  # `why_unusable` says it better
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def runs_kernels(device: torch.device) -> bool:
    """torch calls a GPU available even if its build has no code for it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return bool(torch.ones(1, device=device).add(1))
    except RuntimeError as error:
        if "no kernel image" in str(error):
            return False
        raise StageworkError(
            f"{device} cannot be used ({str(error).splitlines()[0]}). Free it, or name another "
            "device in STAGEWORK_DEVICE."
        ) from None


@cache
def why_unusable() -> str | None:
    """Two sentences about the GPU that the driver lists, or None if it lists none."""
    if not (found := _listed_gpu()):
        return None
    name, driver, capability = found
    build = "cu" + torch.version.cuda.replace(".", "") if torch.version.cuda else None
    oldest_driver, oldest_gpu = _BUILDS.get(build or "", (0, 0))
    if build is None:
        cause = "this build is for the CPU"
    elif capability < oldest_gpu:
        cause = f"its compute capability is {capability}, and this build needs {oldest_gpu}"
    elif driver < oldest_driver:
        cause = f"its driver is version {driver}, and this build needs {oldest_driver}"
    else:
        cause = "CUDA does not start on it"
    suited = [
        own for own, least in _BUILDS.items() if driver >= least[0] and capability >= least[1]
    ]
    if suited and suited[0] != build:
        advice = (
            f"Install a build that can: {sys.executable} -m pip install "
            f"torch=={torch.__version__.partition('+')[0]}+{suited[0]} "
            f"--index-url https://download.pytorch.org/whl/{suited[0]}"
        )
    elif capability >= min(least[1] for least in _BUILDS.values()):
        advice = "Install a newer NVIDIA driver, or check CUDA_VISIBLE_DEVICES."
    else:
        advice = "No current build of torch can."
    return f"torch {torch.__version__} cannot use the {name}: {cause}. {advice}"


def _listed_gpu() -> tuple[str, int, float] | None:
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1", "NoDevFiles")
    if not is_hidden and shutil.which("nvidia-smi"):
        query = ["--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
        with suppress(OSError, subprocess.SubprocessError, ValueError):
            listed = subprocess.check_output(
                ["nvidia-smi", *query], text=True, timeout=20, stderr=subprocess.DEVNULL
            )
            name, driver, capability = listed.partition("\n")[0].rsplit(", ", 2)
            return name, int(driver.partition(".")[0]), float(capability)
    return None
