"""Run a predictor with the user's options, add confidence columns, and write its rows."""

import csv
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import redirect_stdout
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt

from stagework.config.overrides import parse_overrides
from stagework.config.params import mistakes_in, validate
from stagework.config.section import Section
from stagework.core.errors import StageworkError, choices
from stagework.core.files import write_csv, write_rows
from stagework.serving.outputs import OutputFolder, refuse_input, replacing
from stagework.sources.files import input_paths
from stagework.supervised.predictor import AnyPredictor, Network

Block = Mapping[str, Any]  # columns


class Extras(Section):
    confidence: bool = False
    top_k: PositiveInt | None = None
    abstain: Annotated[float, Field(gt=0, lt=1)] | None = None  # the accuracy that is wanted


EXTRAS = tuple(Extras.model_fields)


def extras_adder(
    network: Network | None, options: dict[str, Any]
) -> Callable[[Mapping[str, Any]], Mapping[str, Any]]:
    """Check the options, and return what adds their columns to a block of predictions."""
    with mistakes_in("the options"):
        extras = validate(Extras, options)
    if not (asked := extras.model_dump(exclude_defaults=True)):
        return lambda block: block
    if not (network and asked.keys() <= set(network.labels.extras)):
        raise StageworkError(
            "confidence and abstain are for a model of classes, and top_k also for one of several "
            "labels. This model predicts something else."
        )
    labels = np.array(network.labels.names, object)
    threshold = _threshold(network.calibration, extras.abstain) if extras.abstain else None
    columns = [f"p_{label}" for label in labels]
    place_of = {label: place for place, label in enumerate(labels)}

    def add(given: Mapping[str, Any]) -> Mapping[str, Any]:
        block, added = dict(given), dict[str, Any]()
        if not set(columns) <= set(block):
            raise StageworkError("the task's Predictor does not give the p_<label> columns.")
        probabilities = np.stack([block[name] for name in columns], 1)
        if extras.confidence or extras.abstain:
            answers = [place_of[label] for label in block["label"]]
            added["confidence"] = probabilities[np.arange(len(answers)), answers]
        if threshold is not None:
            added["abstained"] = added["confidence"].astype(np.float64) < threshold
            block["label"] = np.where(added["abstained"], "", np.array(block["label"], object))
        ranked = np.argsort(-probabilities, 1, kind="stable")[:, : extras.top_k or 0]
        for rank, places in enumerate(ranked.T, 1):
            added[f"label_{rank}"] = labels[places]
            added[f"probability_{rank}"] = probabilities[np.arange(len(places)), places]
        # Beside the label, not after all probabilities.
        first = list(block)[: list(block).index(columns[0])]
        return {name: block[name] for name in first} | added | block

    return add


def _threshold(calibration: dict[str, Any], wanted: float) -> float:
    if "members" in calibration:
        raise StageworkError(
            "abstain: an ensemble has no thresholds, since each model chose its own. Choose one "
            "from the column that --confidence adds."
        )
    if "abstention" not in calibration:
        raise StageworkError(
            "abstain: this model was saved without thresholds. Train it again, with "
            "train.calibrate on."
        )
    thresholds = {
        float(accuracy): threshold for accuracy, threshold in calibration["abstention"].items()
    }
    if wanted > (most := max(thresholds, default=0)):
        raise StageworkError(
            f"abstain: on the validation split, no threshold shows an accuracy of {wanted:g}. "
            f"The most is {most:g}. Ask for less, or train with more validation data."
        )
    return thresholds[min(accuracy for accuracy in thresholds if accuracy >= wanted)]


def predicted_blocks(
    predictor: AnyPredictor,
    network: Network | None,
    inputs: Any,
    output: Path,
    options: dict[str, Any],
) -> Iterator[Block]:
    """Check the options and yield the predictions. `network` is None without a target."""
    asked = {name: options.pop(name) for name in set(EXTRAS) & options.keys()}
    add_extras = extras_adder(network, asked)
    for name in options.keys() - predictor.options:
        raise StageworkError(
            f"this task has no option '{name}'. {choices(name, predictor.options)}"
        )
    with OutputFolder(output, input_paths(inputs, options)) as folder:
        blocks = predictor.predict(inputs, folder.staging, **options)
        if (first := next(blocks, None)) is None:
            raise StageworkError("the input holds nothing that this model can take.")
        for block in map(folder.with_final_paths, chain([first], blocks)):
            folder.commit()
            yield add_extras(block)
        folder.commit()


def write_predictions(
    predict_blocks: Callable[..., Iterator[Block]],
    input: Path | None,
    output: Path | None,
    settings: list[str],
    **extras: Any,
) -> None:
    """Write CSV, a block at a time. `extras` are the options that have flags of their own."""
    asked = {
        name: value for name, value in extras.items() if value is not None and value is not False
    }
    is_table = output is not None and output.suffix.lower() == ".csv"
    target = output if output is None or is_table else output / "predictions.csv"
    options = parse_overrides(settings) | asked
    inputs = list(input_paths(input, options))
    if target:
        refuse_input(target, inputs)
    place = Path("predictions") if output is None else output.parent if is_table else output
    table = sys.stdout
    # Progress and warnings stay out of the table. No file is replaced until all are made.
    with redirect_stdout(sys.stderr), OutputFolder(place, inputs) as folder:
        blocks = map(folder.with_final_paths, predict_blocks(input, folder.staging, **options))
        header = list(first := next(blocks))
        rows = chain.from_iterable(map(rows_of, chain([first], blocks)))
        if target is None or ("output" in first and not is_table):
            write_rows(table, header, rows)
        else:
            with replacing(target, partial(_holds_predictions, header)) as path:
                write_csv(path, header, rows)
        folder.commit()


def _holds_predictions(header: list[str], start: bytes) -> bool:
    """Whether the file begins as this table does, or as another model's."""
    names = next(csv.reader([start.decode(errors="replace").splitlines()[0]]), [])
    answers = [name for name in names if name.startswith(("p_", "e_"))]
    return names == header or (names[:1] == ["id"] and len(answers) > 1 and names[-1] in answers)


def rows_of(block: Block) -> Iterator[tuple[Any, ...]]:
    columns = (block[name] for name in block)
    return zip(
        *(column.tolist() if hasattr(column, "tolist") else column for column in columns),
        strict=True,
    )
