"""Run a predictor with the user's options, and give one row for each input."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from stagework import task
from stagework.core.errors import StageworkError, choices
from stagework.core.log import say
from stagework.inputs.drift import Drift
from stagework.serving.extras import Block, Extras, beside_answer, confidence_adder, take_extras
from stagework.serving.outputs import OutputFolder
from stagework.sources.files import input_paths
from stagework.store.columns import Table
from stagework.supervised.new_inputs import Entry, NewInputs
from stagework.supervised.predictor import Network, TargetPredictor

AnyPredictor = TargetPredictor | task.Predictor[Any]
OF_LABELS = re.compile(r"labels|label(_\d+)?")  # the columns that hold the model's own labels
_NOTHING = "the input holds nothing that this model can take."


def predicted_blocks(
    predictor: AnyPredictor,
    network: Network | None,
    inputs: Any,
    output: Path,
    options: dict[str, Any],
) -> Iterator[Block]:
    """Check the options and yield the predictions. `network` is None without a target."""
    extras = take_extras(options, predictor.options)
    for name in options.keys() - predictor.options:
        raise StageworkError(
            f"this task has no option '{name}'. {choices(name, predictor.options)}"
        )
    if extras.explain and not can_explain(predictor):
        raise StageworkError(
            "explain is for tables, texts and images, with classes, several labels or a number."
        )
    with OutputFolder(output, input_paths(inputs, options)) as folder:
        if isinstance(predictor, TargetPredictor):
            blocks = _answers(predictor, NewInputs(inputs, options, extras.keep), folder, extras)
        elif extras.keep:
            raise StageworkError("keep: this task's own Predictor chooses the columns.")
        else:
            own = predictor.predict(inputs, folder.staging, **options)
            blocks = map(confidence_adder(network, extras), own)
        if (first := next(blocks, None)) is None:
            raise StageworkError(_NOTHING)
        for block in map(folder.with_final_paths, chain([first], blocks)):
            folder.commit()
            yield block
        folder.commit()


def can_explain(predictor: AnyPredictor) -> bool:
    return (
        isinstance(predictor, TargetPredictor)
        and predictor.explained_in_report > 0
        and "explain" in predictor.network.labels.extras
    )


def _answers(
    predictor: TargetPredictor, new: NewInputs, folder: OutputFolder, extras: Extras
) -> Iterator[Block]:
    network, done, failed, first = predictor.network, 0, 0, list[str]()
    add_confidence, drift = confidence_adder(network, extras), Drift(network.inputs, network.facts)

    def answered(block: list[Entry]) -> Block:
        if new.keep and new.kept is None:
            raise StageworkError("keep: this input has no columns.")
        examples = predictor.examples(block) if any(not entry.error for entry in block) else {}
        usable = np.array([n for n, entry in enumerate(block) if not entry.error], int)
        table, answers, predictions = Table(examples), network.labels.no_answers(), Table({})
        if len(usable):
            predictions = network.predictions(table.columns)
            answers = network.labels.write_answers(predictions, table.columns, folder.staging)
            usable = usable[predictions["example"]]
        if not new.are_uploads:
            drift.watch(table)
        rows = add_confidence(answers)
        if extras.explain:
            names = (_file_name(done + place, block[place]) for place in usable)
            files = [folder.staging / "heat_maps" / name for name in names]
            rows = beside_answer(rows, predictor.reasons(table, predictions, files))
        shown = predictor.shown(block)
        if extras.with_paths and "image" in predictor.fields.values():
            shown = {"image": [new.lasting_path(entry.path) for entry in block]}
        return _with_inputs(rows, usable, block, new.kept or [], shown)

    with new:
        for block in predictor.blocks(new):
            yield answered(block)
            errors = [f"{entry.id}: {entry.error}" for entry in block if entry.error]
            done, failed, first = done + len(block), failed + len(errors), first or errors[:1]
        if not done and new.kept is not None:  # a table without rows
            yield answered([])
    if 0 < failed < done:
        say(f"{failed:,} of {done:,} rows have no answer, such as {first[0]}.")
    for warning in drift.warnings():
        say(f"Warning: {warning}")


def _file_name(number: int, entry: Entry) -> str:
    name = re.sub(r"[^\w-]+", "_", Path(entry.id).stem)[:80] if isinstance(entry.id, str) else ""
    return f"{number}-{name}".strip("-") + ".png"


def _with_inputs(
    answers: Block, answered: np.ndarray, block: list[Entry], kept: Sequence[str], shown: Block
) -> Block:
    """Put each answer beside its entry, which `answered` names, and leave gaps for the others."""
    left = np.setdiff1d(np.arange(len(block)), answered)
    order = np.argsort(places := np.concatenate([answered, left]), kind="stable")
    entries = [block[place] for place in places[order]]

    def spread(column: Any) -> Any:
        if isinstance(column, np.ndarray) and (column.dtype.kind == "f" or not len(left)):
            return np.concatenate([column, np.full(len(left), np.nan).astype(column.dtype)])[order]
        cells = [*_cells(column), *[None] * len(left)]
        return [cells[place] for place in order]

    own = {name: [column[place] for place in places[order]] for name, column in shown.items()}
    own |= {name: spread(column) for name, column in answers.items()}
    own["error"] = [
        entry.error or "it gives the model nothing to read" * bool(row >= len(answered))
        for entry, row in zip(entries, order, strict=True)
    ]
    columns = {"id": [entry.id for entry in entries]}
    for place, name in enumerate(kept):
        cells = [entry.kept[place] if entry.kept else None for entry in entries]
        while name in own or OF_LABELS.fullmatch(name) or name in columns.keys() - {"id"}:
            name = f"input_{name}"
        columns[name] = cells
    return columns | own


def _cells(column: Any) -> list[Any]:
    return column.tolist() if hasattr(column, "tolist") else list(column)


def rows_of(block: Block) -> Iterator[tuple[Any, ...]]:
    return zip(*(_cells(block[name]) for name in block), strict=True)
