"""Runs a stage, and records the settings, modules and files that it used."""

import json
import os
import sys
from pathlib import Path

sys.path.insert(0, os.getcwd())

from pydantic import BaseModel

from stages.__main__ import main
from stagework.project import guards

SECTIONS = {"ingest", "normalise", "chunk", "model", "train", "evaluate"}
TOP_LEVEL = {"task", "data", "model", "lr", "batch_size", "epochs", "seed", "fold", "split"}
used = {"settings": set(), "files": set()}


def note_setting(settings, name):
    kind = type(settings).__name__
    if kind in ("DataSections", "Settings") and issubclass(type(settings), BaseModel):
        if name in SECTIONS:
            used["settings"].add(f"tasks.${{task}}.{name}")
    elif kind in ("DataSettings", "SplitParams", "Settings") and name in TOP_LEVEL:
        used["settings"].add(name)
    return object.__getattribute__(settings, name)


def note_file(event, arguments):
    if (
        event == "open"
        and isinstance(arguments[0], str | Path)
        and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
    ):
        used["files"].add(os.path.relpath(arguments[0]))


def trace_settings(inputs):
    """In place of the check of all settings: the stage must work without what that imports."""
    __import__(f"stages.{inputs.stage}")
    BaseModel.__getattribute__ = note_setting
    for module, name in (("data", "DataSettings"), ("settings", "Settings")):
        if found := sys.modules.get(f"stagework.config.{module}"):
            getattr(found, name).__getattribute__ = note_setting


guards.check_settings = trace_settings
sys.addaudithook(note_file)
main(sys.argv[1])

own = [
    module for name, module in sys.modules.items() if name.split(".")[0] in ("stagework", "stages")
]
record = {
    "settings": sorted(used["settings"]),
    "modules": [os.path.relpath(module.__file__) for module in own],
    "files": [name for name in used["files"] if name.startswith(("data/", "models/", "reports/"))],
    "slow": sorted({"torch", "torch._dynamo", "matplotlib", "sklearn"} & sys.modules.keys()),
}
Path("used.json").write_text(json.dumps(record))
