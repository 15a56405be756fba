"""Runs a stage, and records the settings, modules and files that it used."""

import json
import os
import sys
from pathlib import Path

sys.path.insert(0, os.getcwd())

from stages.__main__ import main
from stagework.core import params, settings

used = {"settings": set(), "files": set()}
load = params.load_settings


def trace(kind, prefix, names):
    def read(self, name):
        if name in names:
            used["settings"].add(prefix + name)
        return object.__getattribute__(self, name)

    kind.__getattribute__ = read


def load_and_trace(**options):
    loaded = load(**options)
    trace(settings.TaskSettings, f"tasks.{loaded.task}.", set(settings.TaskSettings.model_fields))
    trace(settings.Settings, "", set(settings.Params.model_fields))
    return loaded


def note_file(event, arguments):
    if (
        event == "open"
        and isinstance(arguments[0], str | Path)
        and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
    ):
        used["files"].add(os.path.relpath(arguments[0]))


params.load_settings = load_and_trace
sys.addaudithook(note_file)
main(sys.argv[1])
own = [
    module for name, module in sys.modules.items() if name.split(".")[0] in ("stagework", "stages")
]
record = {
    "settings": sorted(used["settings"]),
    "modules": [os.path.relpath(module.__file__) for module in own],
    "files": [name for name in used["files"] if name.startswith(("data/", "models/", "reports/"))],
    "torch": "torch" in sys.modules,
}
Path("used.json").write_text(json.dumps(record))
