"""Writing `encoder.lock`.

DVC cannot track a key that may be absent, as `encoder` is from older params files. So the stages
track this lock instead. `pin` writes it, or `library` in a project made by `init`.
"""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

from stagework.config.data import DataSections, parse_data_settings
from stagework.config.encoder import parse_encoder_params
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.files import read_json, write_json
from stagework.core.log import say
from stagework.io.encoders.hub import Pin, local_folder, pin_encoder


def write_encoder_lock(written: dict[str, Any]) -> None:
    params, lock = parse_encoder_params(written), {}
    if params.used_encoder:
        lock = _lock(params.used_encoder, parse_data_settings(written).sections)
    elif params.named_encoder:
        say(f"The model {params.model} starts from scratch, so the encoder is not used.")
        with suppress(OSError, StageworkError, KeyError, TypeError):
            earlier = read_json(paths.ENCODER_LOCK)  # whose pin must outlast this experiment
            lock = {key: earlier[key] for key in ("encoder", "branch")}
    write_json(paths.ENCODER_LOCK, lock)


def _lock(written: str, sections: DataSections) -> dict[str, Any]:
    locked = _locked(written)
    pin = locked or pin_encoder(written)
    is_exact = pin.is_folder or written == str(pin)
    if not is_exact and not locked:
        say(f"{paths.ENCODER_LOCK} pins the encoder to {pin}. Commit it; delete it to move on.")
    return {
        "encoder": asdict(pin),
        "branch": None if is_exact else written.partition("@")[2] or None,
        "input": sections.input_kind,
        "options": sections.encoder_options(),
    }


def _locked(written: str) -> Pin | None:
    """The earlier pin of the same name and branch, so that a change on the hub changes no run."""
    name, _, branch = written.partition("@")
    with suppress(OSError, StageworkError, KeyError, TypeError):
        lock = read_json(paths.ENCODER_LOCK)
        pin = Pin(**lock["encoder"])
        is_same = (pin.name, lock["branch"]) == (name, branch or None)
        if is_same and not pin.is_folder and local_folder(written) is None:
            return pin
    return None
