"""Write predictions as Label Studio's tasks with pre-annotations, the least confident first."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from stagework.core.errors import StageworkError
from stagework.store.labels import separate_labels

Record = dict[str, Any]
_ANSWERS = {"label", "labels", "value"}


def write_tasks(path: Path, records: Iterable[Record], question: str) -> None:
    """`question` is the name of the tag in the project's labelling interface."""
    tasks = sorted(_tasks(records, question), key=lambda task: task["predictions"][0]["score"])
    lines = (json.dumps(task, default=str) for task in tasks)
    path.write_text("[\n" + ",\n".join(lines) + "\n]\n")


def holds_tasks(start: bytes) -> bool:
    return start.startswith(b'[\n{"predictions": [{"model_version": "stagework"')


def _tasks(records: Iterable[Record], question: str) -> Iterator[Record]:
    for record in records:
        if not (record.keys() & {"text", "image"} and record.keys() & _ANSWERS):
            raise StageworkError(
                "--format label-studio is for texts and images, with classes, several labels or a "
                "number."
            )
        if record["error"]:
            continue
        names = list(record)
        shown = "image" if "image" in record else "text"
        last = max(names.index(name) for name in (shown, "text_pair") if name in record)
        data = {name: record[name] for name in names[: last + 1]}
        data |= {"image": _address(record["image"])} if shown == "image" else {}
        kind, answer, score = _answer(record)
        result = {"from_name": question, "to_name": shown, "type": kind, "value": {kind: answer}}
        results = [] if answer == [] else [result]
        prediction = {"model_version": "stagework", "score": score, "result": results}
        yield {"predictions": [prediction], "data": data}


def _answer(record: Record) -> tuple[str, Any, float]:
    """Return the kind of result, its value, and a score that is higher for a surer one."""
    if "value" in record:
        return "number", record["value"], 1 / (1 + (record["high"] or 0) - (record["low"] or 0))
    answers = list(record)[list(record).index("label" if "label" in record else "labels") :]
    shares = {name[2:]: record[name] for name in answers if name.startswith("p_")}
    if "labels" not in record:
        label = record["label"]  # which is empty if the model abstains
        return "choices", [label] if label else [], shares.get(label, max(shares.values()))
    labels = separate_labels(record["labels"])
    return "choices", labels, min(p if name in labels else 1 - p for name, p in shares.items())


def _address(image: str) -> str:
    """Name a file as Label Studio serves it from the working folder."""
    if not image:
        raise StageworkError(
            "--format label-studio: it can show only images that are files. Unpack them first."
        )
    if os.path.relpath(image).startswith(os.pardir + os.sep):
        raise StageworkError(
            f"--format label-studio names images from the working folder, and {image} is outside "
            "it. Run this in the folder that Label Studio serves."
        )
    return "/data/local-files/?d=" + quote(os.fsencode(Path(os.path.relpath(image)).as_posix()))
