"""A project's `dvc.yaml` and `params.yaml`, which are copied from the repository's own."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stagework.config import registry
from stagework.config.params import read_yaml
from stagework.config.settings import TaskSettings
from stagework.core import paths

PROJECT_COMMAND = "-m stagework.stages"


def project_pipeline() -> dict[str, Any]:
    return read_yaml(paths.shipped("dvc.yaml"))


def _shipped_params() -> tuple[str, dict[str, str]]:
    """The text up to the tasks' sections, and the text of each section."""
    top, tasks = re.split(
        r"(?<=^tasks:\n)", paths.shipped("params.yaml").read_text("utf-8"), flags=re.M
    )
    return top, {found[1]: found[0] for found in re.finditer(r"  (\w+):.*\n(?:   .*\n)*", tasks)}


def task_section(task: str) -> str:
    """The lines to put under `tasks:`. They leave every setting of the task at its default."""
    empty = ", ".join(f"{name}: {{}}" for name in TaskSettings.model_fields)
    built_in = {} if task in registry.custom("tasks") else _shipped_params()[1]
    return built_in.get(task, f"  {task}: {{{empty}}}\n")


def missing_sections(params: dict[str, Any], task: str) -> list[str]:
    """The task's sections that `params.yaml` lacks. DVC refuses a stage that tracks one of them."""
    written = (params.get("tasks") or {}).get(task) or {}
    return [name for name in TaskSettings.model_fields if name not in written]


def project_params(task: str | None, data: str | None) -> str:
    """Hold only the chosen task's section, or every task's if none is chosen yet."""
    text, sections = _shipped_params()
    for key, value in (("task", task), ("data", data)):
        if value:
            written = value if value.isidentifier() else json.dumps(value, ensure_ascii=False)
            line = f"{key}: {written}  "
            text = re.sub(rf"^{key}:[^#\n]*", line.replace("\\", r"\\"), text, flags=re.MULTILINE)
    return text + (task_section(task) if task else "".join(sections.values()))


def with_ignore_rules(path: Path, more: Sequence[str] = ()) -> str:
    """The text of a `.gitignore` or `.dvcignore`, with those of our rules added that it lacks."""
    ours = paths.shipped(path.name).read_text("utf-8")
    text = path.read_bytes().decode("utf-8", "surrogateescape") if path.exists() else ours
    present = set(text.splitlines())
    rules = (line for line in (*ours.splitlines(), *more) if line and not line.startswith("#"))
    missing = [rule for rule in rules if rule not in present]
    return (
        "\n".join([text.rstrip("\n"), "", "# Added by stagework.", *missing, ""])
        if missing
        else text
    )
