"""Running a predictor with the user's options, and printing its rows. No torch here."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import redirect_stdout
from itertools import chain
from pathlib import Path
from typing import Any

from stagework.core.errors import StageworkError, choices
from stagework.core.files import write_csv, write_rows
from stagework.inference.confidence import EXTRAS, extras_adder
from stagework.inference.network import Network

Block = Mapping[str, Any]  # columns


def predicted_blocks(
    predictor: Any, network: Network | None, inputs: Any, output: Path, options: dict[str, Any]
) -> Iterator[Block]:
    """`network` is None for a task without a target."""
    # A task's own option of the same name comes first.
    asked = {
        name: options.pop(name) for name in set(EXTRAS) & options.keys() - set(predictor.options)
    }
    add_extras = extras_adder(network, asked)
    for name in options.keys() - predictor.options:
        raise StageworkError(
            f"this task has no option '{name}'. {choices(name, predictor.options)}"
        )
    blocks = predictor.predict(inputs, output, **options)
    if (first := next(blocks, None)) is None:
        raise StageworkError("the input holds nothing that this model can take.")
    yield from map(add_extras, chain([first], blocks))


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
    if target and input and target.exists() and target.resolve().is_relative_to(input.resolve()):
        raise StageworkError(f"writing {target} would replace an input. Choose another output.")
    folder = Path("predictions") if output is None else output.parent if is_table else output
    table = sys.stdout
    with redirect_stdout(sys.stderr):  # progress and warnings stay out of the table
        blocks = predict_blocks(input, folder, **dict(map(_option, settings)) | asked)
        first = next(blocks)
        rows = chain.from_iterable(map(rows_of, chain([first], blocks)))
        if target is None or ("output" in first and not is_table):
            write_rows(table, list(first), rows)
        else:
            write_csv(target, list(first), rows)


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
