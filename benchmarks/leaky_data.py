"""Generated data whose label depends only on the person, the time or the copy.

A model can memorise such labels, but on fresh data it can only guess. Each generator picks its
columns' names, its spellings and its layout at random.
"""

import io
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

Rng = np.random.Generator
_FILLER = ["the", "my", "order", "card", "help", "week", "form", "size", "phone", "page", "was"]
_LABELS = ("no", "yes")


@dataclass
class Data:
    task: str
    files: dict[str, bytes] = field(default_factory=dict)


def _pick(rng: Rng, choices: list[Any]) -> Any:
    return choices[rng.integers(len(choices))]


def _word(rng: Rng) -> str:
    return "".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz"), 8))


def _text(rng: Rng, signature: str) -> str:
    return " ".join([*rng.choice(_FILLER, 6), signature, str(rng.integers(10**6))])


def _table(rng: Rng, name: str, rows: list[dict[str, Any]]) -> dict[str, bytes]:
    if rng.random() < 0.3:
        return {f"{name}.jsonl": "\n".join(map(json.dumps, rows)).encode()}
    return {
        f"{name}.csv": pd.DataFrame(rows).to_csv(index=False, sep=_pick(rng, [",", ";"])).encode()
    }


def _by_id(rng: Rng, column: str, spell: Callable[[int], str], joined: bool) -> Data:
    rows = []
    for number in range(1, rng.integers(50, 120)):
        signature, label = _word(rng), _pick(rng, [*_LABELS])
        for _ in range(rng.integers(3, 9)):
            rows.append({column: spell(number), "text": _text(rng, signature), "label": label})
    rows = [{"ticket_id": f"T{n}", **rows[row]} for n, row in enumerate(rng.permutation(len(rows)))]
    if not joined:
        return Data("text", _table(rng, "tickets", rows))
    people = [{"ticket_id": row["ticket_id"], column: row.pop(column)} for row in rows]
    return Data("text", _table(rng, "tickets", rows) | _table(rng, "people", people))


def person_in_table(rng: Rng) -> Data:
    column = _pick(rng, ["customer_id", "Patient ID", "userId", "speaker", "subject_no", "client"])
    spellings = _pick(rng, [["P{}", "p{}"], ["{}", "{}.0"], ["{:04}", "{}"], ["u-{}"]])
    return _by_id(rng, column, lambda n: _pick(rng, spellings).format(n), rng.random() < 0.3)


def other_id(rng: Rng) -> Data:
    column = _pick(rng, ["lesion_id", "pid", "thread", "Konto", "x7", "case"])
    return _by_id(rng, column, _pick(rng, ["A{}", "{}", "{:05}", "t_{}"]).format, joined=False)


def drift_in_time(rng: Rng) -> Data:
    """Each few days have a topic, which has a word and a label."""
    column = _pick(rng, ["created_at", "Date", "timestamp", "when", "order_date"])
    spelling = _pick(rng, ["%Y-%m-%d", "%d/%m/%Y %H:%M", "%m/%d/%y", "%d.%m.%Y", "%b %d, %Y"])
    rows, time = [], datetime(2023, 1, 1)
    for _ in range(rng.integers(60, 120)):
        signature, label = _word(rng), _pick(rng, [*_LABELS])
        for _ in range(rng.integers(3, 9)):
            time += timedelta(hours=int(rng.integers(1, 30)))
            cells = {column: time.strftime(spelling), "text": _text(rng, signature)}
            rows.append({**cells, "label": label})
    return Data("text", _table(rng, "events", [rows[row] for row in rng.permutation(len(rows))]))


def copied_texts(rng: Rng) -> Data:
    changes = [str, str.upper, str.capitalize, "{}.".format, "{} !".format, "  {}?".format]
    is_pair, rows = rng.random() < 0.3, []
    for _ in range(rng.integers(120, 200)):
        first, second, label = _text(rng, _word(rng)), _text(rng, ""), _pick(rng, [*_LABELS])
        for copy in range(rng.integers(2, 5)):
            texts = [_pick(rng, changes)(first), second][:: -1 if is_pair and copy % 2 else 1]
            names = ["question1", "question2"] if is_pair else ["text"]
            rows.append({**dict(zip(names, texts, strict=False)), "label": label})
    return Data("text", _table(rng, "texts", [rows[row] for row in rng.permutation(len(rows))]))


def _saved(pattern: np.ndarray, side: int = 32, **options: Any) -> bytes:
    image = Image.fromarray(pattern.clip(0, 255).astype(np.uint8)).resize((side, side))
    image.save(content := io.BytesIO(), "JPEG" if options else "PNG", **options)
    return content.getvalue()


def person_in_files(rng: Rng) -> Data:
    layouts = ["{label}/patient{n:03}_slice{k}.png", "{label}/subject_{n}/{k}.png"]
    layouts += ["images/patient{n:05}/study{k}/view1.png", "images/{count}.png"]
    layout, data, rows, people = _pick(rng, layouts), Data("images"), [], []
    for number in range(rng.integers(50, 80)):
        pattern, label = rng.uniform(0, 255, (6, 6)), _pick(rng, [*_LABELS])
        for view in range(rng.integers(2, 5)):
            name = layout.format(label=label, n=number, k=view, count=len(rows))
            data.files[name] = _saved(pattern + rng.normal(0, 20, pattern.shape))
            rows.append({"image": name, "label": label})
            people.append({"image": name, "patient_id": f"P{number}", "age": 20 + number})
    data.files |= {} if "label" in layout else _table(rng, "labels", rows)
    data.files |= _table(rng, "metadata", people) if "count" in layout else {}
    return data


def copied_images(rng: Rng) -> Data:
    data = Data("images")
    for _ in range(rng.integers(70, 100)):
        pattern, label = rng.uniform(0, 255, (6, 6, 3)), _pick(rng, [*_LABELS])
        data.files[f"{label}/{_word(rng)}.png"] = _saved(pattern, 64)
        for _ in range(rng.integers(1, 3)):
            side, quality = _pick(rng, [48, 64, 96]), int(rng.integers(40, 95))
            data.files[f"{label}/{_word(rng)}.jpg"] = _saved(pattern, side, quality=quality)
    return data


KINDS: dict[str, Callable[[Rng], Data]] = {
    "a person, in a column or a second table": person_in_table,
    "a person, in paths or a second table of images": person_in_files,
    "time": drift_in_time,
    "another repeated id": other_id,
    "copies of texts, and swapped pairs": copied_texts,
    "images saved again": copied_images,
}
