"""Write `encoder.lock`, which pins all that a run takes from the Hugging Face hub."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from stagework.config import registry
from stagework.config.data import DataSections, parse_data_settings
from stagework.config.encoder import parse_encoder_params
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.files import read_json, write_json
from stagework.core.log import say
from stagework.pretrained.hub import Pin, local_folder, pin_encoder, pin_on_hub
from stagework.store.columns import Table
from stagework.store.input_keys import by_input, input_table, nested

if TYPE_CHECKING:
    from stagework.inputs.input import Input

_HOW_TO_UPDATE = "Commit it. Delete it to use the newest revision."


def write_encoder_lock(
    written: dict[str, Any], examples: Table, inputs: "Mapping[str, tuple[str, Input[Any, Any]]]"
) -> None:
    """Pin the encoder or the word vectors of each of `inputs`, which are given with their kinds.

    In a table of texts and photos, the setting `encoder` names that of the texts.
    """
    params, settings = parse_encoder_params(written), parse_data_settings(written)
    sections, earlier = settings.sections, by_input(_earlier_lock())
    name = params.used_encoder(sections, settings.data)
    locks: dict[str, dict[str, Any]] = {}
    if params.named_encoder and not name:
        say(f"The model {params.model} does not use the encoder.")
    named_for = max((kind for kind, _ in inputs.values()), key="text".__eq__, default=None)
    for key, (kind, input) in inputs.items():
        # Columns of one kind share a pin.
        same_kind = (lock for lock in locks.values() if lock.get("input") == kind)
        before = earlier.get(key) or next(same_kind, {})
        if name:
            given = params.encoder if kind == named_for else None
            chosen = given or input.choose_encoder(
                params.default_encoder(kind), input_table(examples, key)
            )
            locks[key] = _encoder_lock(chosen.strip(), before)
            locks[key] |= {"input": kind, "options": input.encoder_options()}
        else:
            # The pin must outlast an experiment with a model that starts from scratch.
            kept = [field for field in ("encoder", "branch") if field in before and params.model]
            locks[key] = {field: before[field] for field in kept}
            locks[key] |= _vectors_lock(sections, settings.data, params.model, before)
    write_json(paths.ENCODER_LOCK, nested(locks) if locks else {})


def _earlier_lock() -> dict[str, Any]:
    with suppress(OSError, StageworkError):
        if isinstance(lock := read_json(paths.ENCODER_LOCK), dict):
            return lock
    return {}


def _encoder_lock(written: str, earlier: dict[str, Any]) -> dict[str, Any]:
    locked = _locked(written, earlier)
    pin = locked or pin_encoder(written)
    is_exact = pin.is_folder or written == str(pin)
    if not is_exact and not locked:
        say(f"{paths.ENCODER_LOCK} pins the encoder to {pin}. {_HOW_TO_UPDATE}")
    return {
        "encoder": asdict(pin),
        "branch": None if is_exact else written.partition("@")[2] or None,
    }


def _locked(written: str, lock: dict[str, Any]) -> Pin | None:
    """Return the earlier pin of this name and branch, so that the hub cannot change a run."""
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
    """Pin the revision of `hf:` vectors, and record whether the model needs vectors at all."""
    written, pins = sections.word_vectors or "", earlier.get("vectors", {})
    lock: dict[str, Any] = {"vectors": {written: pins[written]}} if written in pins else {}
    reads_no_words = model in {"majority", "linear"} - registry.custom("models").keys()
    if reads_no_words and sections.input_kind == "text" and (written or data != "toy"):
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
