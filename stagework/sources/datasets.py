"""Use a torch `Dataset` as a source, by writing its items as files for the task's reader."""

import csv
import json
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from stagework.config import registry
from stagework.core.errors import StageworkError, Unreadable
from stagework.core.log import progress
from stagework.sources.files import Source, open_source
from stagework.sources.split_names import split_word

Item = dict[str, Any]
# Writes an item's files, whose paths begin with the given one. Returns its row of the table.
WriteItem = Callable[[Item, Path], dict[str, Any]]


def dataset_source(path: Path, write_item: WriteItem, is_text: bool) -> Source:
    """Write out what `dataset()` in `path` returns: a Dataset, or one for each split by name."""
    make, folder = registry.defined_in(path, "dataset"), TemporaryDirectory()
    # An item that is drawn at random must be the same in every run.
    random.seed(0)
    np.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
    made, rows = make(), list[dict[str, Any]]()
    for split, dataset in made.items() if isinstance(made, Mapping) else [("items", made)]:
        if isinstance(made, Mapping) and split_word(str(split)) is None:
            raise StageworkError(f"{path}: '{split}' is no split. Use train, valid and test.")
        written = _written(dataset, path, write_item, Path(folder.name) / split)
        if is_text:
            with (Path(folder.name) / f"{split}.jsonl").open("w") as file:
                file.writelines(json.dumps(row, default=str) + "\n" for row in written)
        else:
            rows += filter(None, written)
    if rows:
        with (Path(folder.name) / "labels.csv").open("w", encoding="utf-8-sig", newline="") as file:
            table = csv.DictWriter(file, list({key: None for row in rows for key in row}))
            table.writeheader()
            table.writerows(rows)
    source = open_source(Path(folder.name))
    source.unpacked.append(folder)
    return source


def _written(
    dataset: Any, path: Path, write_item: WriteItem, folder: Path
) -> Iterator[dict[str, Any]]:
    is_sized = hasattr(dataset, "__len__")
    is_indexed = is_sized and not hasattr(dataset, "__iter__")
    classes = getattr(getattr(dataset, "dataset", dataset), "classes", None)  # also of a Subset
    with progress("Reading", len(dataset) if is_sized else 0) as advance:
        items = (dataset[index] for index in range(len(dataset))) if is_indexed else dataset
        for index, item in enumerate(items):
            try:
                yield write_item(_by_name(item, classes), folder / f"{index:07}")
            except Unreadable as error:
                raise StageworkError(f"{path}: item {index} cannot be used: {error}.") from None
            if is_sized:
                advance(index + 1, "")


def _by_name(item: Any, classes: Any) -> Item:
    if isinstance(item, tuple | list) and len(item) in (2, 3):
        item = {**dict(zip(("input", "second"), item[:-1], strict=False)), "label": item[-1]}
    if not isinstance(item, Mapping):
        raise Unreadable("it should be an input and its label, or a dictionary")
    named = {
        key: value.detach().cpu().numpy() if hasattr(value, "detach") else value
        for key, value in item.items()
    }
    if "label" in named and np.ndim(named["label"]) <= 1:
        named["label"] = _label(named["label"], classes)
    return named


def _label(label: Any, classes: Any) -> Any:
    """Convert to a class's name, a number or a list. An array of 0 and 1 marks several labels."""
    if isinstance(label, np.ndarray | np.generic):
        label = label.item() if label.size == 1 else np.flatnonzero(label).tolist()
    if isinstance(label, list | tuple):
        return [_label(part, classes) for part in label]
    is_class = classes is not None and type(label) is int and 0 <= label < len(classes)
    return str(classes[label]) if is_class else label


def entry(item: Item, *names: str) -> Any:
    """Take the input out of the item."""
    for name in ("input", *names):
        if name in item:
            return item.pop(name)
    raise Unreadable(f"it has no '{names[0]}'")


def table_row(item: Item, file: Path) -> dict[str, Any]:
    """Make the row of the label table for an item whose input is in that file."""
    cells = {
        key: json.dumps(value) if isinstance(value, list) else value for key, value in item.items()
    }
    return {**cells, "path": f"{file.parent.name}/{file.name}"}
