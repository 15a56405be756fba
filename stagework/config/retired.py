"""The settings that are retired. A params file is refused for them, and `upgrade` removes them."""

from typing import Any

_ANY = object()
# Each key with its retired value. `*` stands for the task's name.
_RETIRED: dict[str, object] = {
    "split.stable": _ANY,
    "split.leaks": "report",
    "train.brief_metrics": _ANY,
    "tasks.*.train.brief_metrics": _ANY,
    "tasks.*.ingest.keep_spelling": _ANY,
    "tasks.text.model.scaled_intra": _ANY,
    "tasks.orchestration.model.instruments": _ANY,
    "tasks.orchestration.model.playable": _ANY,
    "tasks.orchestration.model.trust_own_past": _ANY,
    "tasks.orchestration.train.own_past": 0,
    "tasks.volumes.train.postprocess": _ANY,
}


def retired_keys(params: dict[str, Any]) -> list[list[str]]:
    """The path of each retired setting that is written."""
    tasks = params["tasks"] if isinstance(params.get("tasks"), dict) else {}
    found = []
    for pattern, retired in _RETIRED.items():
        for task in tasks if "*" in pattern else [""]:
            path = [task if part == "*" else part for part in pattern.split(".")]
            section: Any = params
            for part in path[:-1]:
                section = section.get(part) if isinstance(section, dict) else None
            is_written = isinstance(section, dict) and path[-1] in section
            if is_written and retired in (_ANY, section[path[-1]]):
                found.append(path)
    return found
