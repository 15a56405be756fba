"""Make a project's `dvc.yaml` and `params.yaml` from the repository's copies."""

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
    """Split `params.yaml` into the text before the tasks' sections, and each section's text."""
    top, tasks = re.split(
        r"(?<=^tasks:\n)", paths.shipped("params.yaml").read_text("utf-8"), flags=re.M
    )
    return top, {match[1]: match[0] for match in re.finditer(r"  (\w+):.*\n(?:   .*\n)*", tasks)}


def task_section(task: str) -> str:
    """Return the lines to put under `tasks:`, which leave every setting at its default."""
    empty = ", ".join(f"{name}: {{}}" for name in TaskSettings.model_fields)
    built_in = {} if task in registry.custom("tasks") else _shipped_params()[1]
    return built_in.get(task, f"  {task}: {{{empty}}}\n")


def missing_sections(params: dict[str, Any], task: str) -> list[str]:
    """List the task's sections that `params.yaml` lacks, without which DVC refuses a stage."""
    written = (params.get("tasks") or {}).get(task) or {}
    return [name for name in TaskSettings.model_fields if name not in written]


def project_params(task: str | None, data: str | None) -> str:
    """Build `params.yaml` with the chosen task's section, or with all if none is chosen."""
    text, sections = _shipped_params()
    for key, value in (("task", task), ("data", data)):
        if value:
            written = value if value.isidentifier() else json.dumps(value, ensure_ascii=False)
            line = f"{key}: {written}  "
            text = re.sub(rf"^{key}:[^#\n]*", line.replace("\\", r"\\"), text, flags=re.MULTILINE)
    return text + (task_section(task) if task else "".join(sections.values()))


def with_ignore_rules(path: Path, more: Sequence[str] = ()) -> str:
    """Return the text of a `.gitignore` or `.dvcignore`, with our missing rules added."""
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
