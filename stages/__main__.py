"""Check that the libraries are installed, then run one stage."""

import gc
import importlib.util
import sys

_LIBRARIES = (
    "ruamel",
    "pydantic",
    "numpy",
    "h5py",
    "safetensors",
    "rich",
    "psutil",
    "loky",
    "torch",
)
_WITH_OPENMP = ("embed", "baseline", "train", "blend", "evaluate")


def main(stage: str) -> None:
    missing = [name for name in _LIBRARIES if importlib.util.find_spec(name) is None]
    if missing:
        sys.exit(
            f"\nstagework error: {sys.executable} lacks {', '.join(missing)}. Activate the "
            "environment with '. .venv/bin/activate' ('make setup' creates it), then try again.\n"
        )

    gc.set_threshold(100_000)  # imports and parsing make many objects, and hardly any cycles
    from stagework.core.errors import explained

    with explained():  # also of a Ctrl-C during the imports
        from stagework.core.cores import keep_to_quota, limit_busy_waiting

        keep_to_quota()
        if stage in _WITH_OPENMP:
            limit_busy_waiting(lambda: importlib.import_module("stagework.project.guards"))
        from stagework.project.guards import run_stage

        run_stage(stage, str(__package__))
    gc.freeze()  # or Python would spend half a second on collecting torch's modules at exit


if __name__ == "__main__":
    main(sys.argv[1])
