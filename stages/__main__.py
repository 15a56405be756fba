"""Runs one stage: checks the environment and the settings first, and the stage's inputs last."""

import gc
import importlib
import importlib.util
import os
import sys

_LIBRARIES = ("ruamel", "pydantic", "numpy", "h5py", "safetensors", "rich", "psutil", "torch")


def main(stage: str) -> None:
    missing = [name for name in _LIBRARIES if importlib.util.find_spec(name) is None]
    if missing:
        sys.exit(
            f"\nstagework error: {sys.executable} lacks {', '.join(missing)}. Activate the "
            "environment with '. .venv/bin/activate' ('make setup' creates it), then try again.\n"
        )

    gc.set_threshold(100_000)  # imports and parsing make many objects, and hardly any cycles
    from stagework.core.errors import explained
    from stagework.core.inputs import StageInputs
    from stagework.core.orphans import stop_when_orphaned
    from stagework.core.params import load_settings
    from stagework.core.registry import custom_files

    if "DVC_STAGE" in os.environ or "TORCHELASTIC_RUN_ID" in os.environ:
        stop_when_orphaned()
    with explained():
        inputs = StageInputs(stage)
        # These two stages track the other tasks' keys too, so they are the ones to check them.
        settings = load_settings(every_task=stage in ("ingest", "evaluate"))
        if stage != "library":
            model = settings.model if stage in ("train", "evaluate") else None
            inputs.check_declared(custom_files(settings.task, model))
        importlib.import_module(f"{__package__}.{stage}").run(settings, inputs)
        inputs.check_unchanged()


if __name__ == "__main__":
    main(sys.argv[1])
