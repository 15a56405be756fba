"""Running a predictor with the user's options, and printing its rows. No torch here."""

import csv
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import redirect_stdout
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from stagework.core.errors import StageworkError, choices
from stagework.core.files import write_csv, write_rows
from stagework.core.outputs import OutputFolder, refuse_input, replacing
from stagework.inference.confidence import EXTRAS, extras_adder
from stagework.inference.files import input_paths
from stagework.inference.network import Network

Block = Mapping[str, Any]  # columns


def predicted_blocks(
    predictor: Any, network: Network | None, inputs: Any, output: Path, options: dict[str, Any]
) -> Iterator[Block]:
    """`network` is None for a task without a target."""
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
    asked = {name: own for name, own in extras.items() if own is not None and own is not False}
    is_table = output is not None and output.suffix.lower() == ".csv"
    target = output if output is None or is_table else output / "predictions.csv"
    options = dict(map(_option, settings)) | asked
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
    return zip(*(own.tolist() if hasattr(own, "tolist") else own for own in columns), strict=True)


def _option(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if equals and not value.startswith("["):
        return key, value
    from ruamel.yaml import YAML  # only now, so that an export starts sooner
    from ruamel.yaml.error import YAMLError

    try:
        if equals:
            return key, YAML(typ="safe", pure=True).load(value)
    except YAMLError:
        pass
    raise StageworkError(f"-S {text}: write it like -S temperature=0.8 or -S 'primer=[60, -2]'.")
