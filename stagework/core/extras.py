"""Libraries that only one command needs."""

import importlib.util

from stagework.core.errors import StageworkError, listing

_EXTRAS = {"tune": ["optuna"], "export": ["onnx", "onnxruntime", "onnxscript"]}


def require_extra(command: str) -> None:
    if missing := [name for name in _EXTRAS[command] if importlib.util.find_spec(name) is None]:
        raise StageworkError(
            f"{command} needs {listing(missing)}. Run: pip install {' '.join(missing)}"
        )
