"""Migrate what an earlier release stored to the current format.

Model format 1 was written by the commits bbf7cc0 and e13803b, checkpoint format 1 by bbf7cc0, and
checkpoint format 2 by e13803b.
"""

import hashlib
import re
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from stagework.store.checksums import table_bytes

# It also versions the settings that are stored with test results and with a paused run.
MODEL_FORMAT = 2

# What an absent or empty key meant in format 1, where today's default is another.
_FORMAT_1_DEFAULTS: dict[str, dict[str, Any]] = {
    "text": {"model.scaled_intra": False},
    "orchestration": {
        **dict.fromkeys(["model.instruments", "model.context", "model.playable"], False),
        "train.own_past": 0.0,
    },
}
_FORMAT_1_DROPPED = ("ingest.keep_spelling", "train.brief_metrics", "train.postprocess")
# By an option that tells each from those after it.
_FORMAT_2_OPTIMISERS = {
    "betas": "Adam",
    "ns_steps": "Muon",
    "nesterov": "SGD",
    "lr_decay": "Adagrad",
    "rho": "Adadelta",
    "alpha": "RMSprop",
}
_RENAMED = {"encoding": "make_transform", "chances": "sampling_weights", "merit": "example_scores"}


def migrate_settings(holder: Mapping[str, Any], facts: Mapping[str, Any] = {}) -> dict[str, Any]:
    """Return the `settings` of a card, of test results or of a paused run, in today's format.

    `facts` are the normaliser's, where one was stored with them.
    """
    settings: dict[str, Any] = deepcopy(holder["settings"])
    settings.setdefault("headline", None)
    settings.setdefault("effort", "standard")
    if holder.get("format_version", 1) >= MODEL_FORMAT:
        return settings
    task = str(settings.get("task"))
    sections = settings.get("tasks", {}).get(task, {})
    settings.setdefault("encoder", None)
    for key in _FORMAT_1_DROPPED:
        section, name = key.split(".")
        if task in ("text", "images", "volumes") or name == "brief_metrics":
            sections.get(section, {}).pop(name, None)
    for entry in sections.get("train", {}).get("optimiser", ()):
        for key in ("momentum", "betas", "eps"):
            if isinstance(entry, dict) and entry.get(key) is None:
                entry.pop(key, None)
    settings.get("split", {}).pop("stable", None)
    if sections.get("ingest", {}).get("max_bad_share") == 0.5:  # the default, which lost too much
        sections["ingest"]["max_bad_share"] = None
    old_values = _FORMAT_1_DEFAULTS.get(task, {}) | _format_1_from_data(task, facts)
    for key, value in old_values.items():
        *path, name = key.split(".")
        place = sections
        for part in path:
            place = place.setdefault(part, {})
        if place.get(name) is None:
            place[name] = value
    if (task, settings.get("model")) == ("volumes", "auto"):
        settings["model"] = ("unet" if "mask_values" in facts else "poolnet") if facts else None
    return settings


def _format_1_from_data(task: str, facts: Mapping[str, Any]) -> dict[str, Any]:
    is_number = facts.get("label_kind") == "number"
    if task == "images" and facts:
        return {"train.augment.reflect": [] if is_number else [1]}
    if task != "volumes" or "usual_shape" not in facts:
        return {}
    if "mask_values" in facts:
        patch = (np.array(facts["usual_shape"]) // 8 * 8).clip(8, 64).tolist()
        return {"model.patch": patch, "train.augment.reflect": facts.get("mirror_axes", [])}
    reflect = [] if is_number else [0, 1, 2]
    return {"train.augment.reflect": reflect, "train.augment.swap_axes": not is_number}


def migrate_task_source(source: bytes) -> bytes:
    """Rename what a custom task of format 1 may call by the toolkit's earlier names.

    Such a file may also call a network `Encoder`, or pass `encoding=` to `open`.
    """
    text = source.decode("latin-1")  # which leaves every byte as it is
    for old, new in _RENAMED.items():
        if re.search(rf"(?m)^[ \t]+def {old}\(self\b", text) and f"def {new}(" not in text:
            text = re.sub(rf"(?m)^([ \t]+def ){old}(?=\(self\b)", rf"\1{new}", text)
        if not re.search(rf"(?m)^[ \t]+def {old}\(", text):
            text = re.sub(rf"(self|learner|super\(\))\.{old}\(", rf"\1.{new}(", text)
    imported = r"from stagework\.toolkit import (?:\([^)]*|[^\n(]*)\bEncoder\b"
    if re.search(imported, text) or re.search(r"class Encoder\(\w+\.(Encoder|Preprocessor)", text):
        text = re.sub(r"(?<![\w.])Encoder\b", "Preprocessor", text)
    return re.sub(r"\btoolkit\.Encoder\b", "toolkit.Preprocessor", text).encode("latin-1")


def migrate_checkpoint(state: dict[str, Any], version: int) -> dict[str, Any]:
    """Migrate a checkpoint. Format 1 kept at its top level what now belongs to the hooks."""
    if version == 1:
        optimisers = state["stepper"]
        optimisers["index"] = optimisers.pop("link")
        hooks = {
            "losses": state["ledger"],
            "validation": {**state["validator"], "results": {}},
            "tensorboard": {"logged": state["logged"]},
            **({"averaging": state["average"]} if state["average"] else {}),
        }
        state = {"step": state["step"], "model": state["model"], "optimisers": optimisers}
        state["hooks"] = hooks
    if version <= 2:  # which had no schedulers, and did not name its optimisers
        state["optimisers"]["schedulers"] = None
        for optimiser in state["optimisers"]["optimisers"]:
            options = optimiser["param_groups"][0]
            kind = next(kind for option, kind in _FORMAT_2_OPTIMISERS.items() if option in options)
            optimiser["kind"] = "AdamW" if options.get("decoupled_weight_decay") else kind
    return state


def digest_without_checksum(table: Path) -> str:
    """Return the SHA-256 under which bbf7cc0, which wrote no checksums, noted the same table."""
    digest = hashlib.sha256()
    for piece in table_bytes(table):
        digest.update(piece)
    return digest.hexdigest()


def earlier_target(facts: Mapping[str, Any]) -> str | None:
    """Name the target of a normaliser that was stored before the key `target` existed."""
    if "mask_values" in facts:
        return "mask"
    return "identity" if facts.get("goal") == "verification" else None
