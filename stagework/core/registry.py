"""Finding a task's parts by name, importing only the part that is asked for."""

import importlib
from pathlib import Path
from typing import Any

_MODULE_OF = {
    "Settings": "settings",
    "Reader": "reading",
    "Encoder": "encoding",
    "Learner": "learning",
    "Reporter": "reporting",
}


def task_names() -> list[str]:
    tasks = Path(__file__).parents[1] / "tasks"
    return sorted(path.parent.name for path in tasks.glob("*/settings.py"))


def task_part(task: str, part: str) -> Any:
    return getattr(importlib.import_module(f"stagework.tasks.{task}.{_MODULE_OF[part]}"), part)
