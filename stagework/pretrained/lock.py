"""Writing `encoder.lock`, which pins all that a run takes from the Hugging Face hub."""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from stagework.config.data import DataSections, parse_data_settings
from stagework.config.encoder import MULTILINGUAL_ENCODER, parse_encoder_params
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.files import read_json, write_json
from stagework.core.log import say
from stagework.inputs.text.languages import SAMPLE_TEXTS, foreign_languages
from stagework.pretrained.hub import Pin, local_folder, pin_encoder, pin_on_hub
from stagework.store.hdf5 import read_table

_HOW_TO_UPDATE = "Commit it. Delete it to use the newest revision."


def write_encoder_lock(written: dict[str, Any]) -> None:
    params, settings = parse_encoder_params(written), parse_data_settings(written)
    sections, earlier = settings.sections, _earlier_lock()
    lock: dict[str, Any] = {}
    if name := params.used_encoder(sections, settings.data):
        if not params.encoder and sections.input_kind == "text":
            name = _for_the_language(name)
        lock = _encoder_lock(name, sections, earlier)
    else:
        if params.named_encoder:
            say(f"The model {params.model} starts from scratch, so the encoder is not used.")
        if params.model and sections.input_kind:  # the pin must outlast this experiment
            lock = {key: earlier[key] for key in ("encoder", "branch") if key in earlier}
        lock |= _vectors_lock(sections, settings.data, params.model, earlier)
    write_json(paths.ENCODER_LOCK, lock)


def _earlier_lock() -> dict[str, Any]:
    with suppress(OSError, StageworkError):
        if isinstance(lock := read_json(paths.ENCODER_LOCK), dict):
            return lock
    return {}


def _for_the_language(english: str) -> str:
    texts = read_table(paths.EXAMPLES)["text"]
    rows = np.unique(np.linspace(0, len(texts) - 1, SAMPLE_TEXTS).astype(int))
    if foreign := foreign_languages([texts[row][:1000] for row in rows], ["en"]):
        say(f"The texts look like {foreign}, not English, so the encoder is multilingual.")
    return MULTILINGUAL_ENCODER if foreign else english


def _encoder_lock(written: str, sections: DataSections, earlier: dict[str, Any]) -> dict[str, Any]:
    locked = _locked(written, earlier)
    pin = locked or pin_encoder(written)
    is_exact = pin.is_folder or written == str(pin)
    if not is_exact and not locked:
        say(f"{paths.ENCODER_LOCK} pins the encoder to {pin}. {_HOW_TO_UPDATE}")
    return {
        "encoder": asdict(pin),
        "branch": None if is_exact else written.partition("@")[2] or None,
        "input": sections.input_kind,
        "options": sections.encoder_options(),
    }


def _locked(written: str, lock: dict[str, Any]) -> Pin | None:
    """The earlier pin of the same name and branch, so that a change on the hub changes no run."""
    name, _, branch = written.partition("@")
    with suppress(StageworkError, KeyError, TypeError):
        pin = Pin(**lock["encoder"])
        is_same = (pin.name, lock["branch"]) == (name, branch or None)
        if is_same and not pin.is_folder and local_folder(written) is None:
            return pin
    return None


def _vectors_lock(
    sections: DataSections, data: str, model: str | None, earlier: dict[str, Any]
) -> dict[str, Any]:
    """The revision of `hf:` vectors, and whether the model needs vectors at all."""
    written, pins = sections.word_vectors or "", earlier.get("vectors", {})
    lock: dict[str, Any] = {"vectors": {written: pins[written]}} if written in pins else {}
    if model == "majority" and sections.input_kind == "text" and (written or data != "toy"):
        return lock | {"needs_vectors": False}
    if written.startswith("hf:") and not lock:
        try:
            pinned = f"hf:{pin_on_hub(written.removeprefix('hf:'))}"
        except StageworkError as error:
            cause = str(error).removeprefix("encoder: ").partition(" Or download the encoder")[0]
            raise StageworkError(f"tasks.text.normalise.vectors: {cause}") from None
        lock = {"vectors": {written: pinned}}
        say(f"{paths.ENCODER_LOCK} pins the vectors to {pinned}. {_HOW_TO_UPDATE}")
    return lock
