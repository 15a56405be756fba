"""Writing a saved model's predictions as CSV, a block at a time."""

import sys
from contextlib import redirect_stdout
from itertools import chain
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from stagework.core.errors import StageworkError
from stagework.core.files import write_csv, write_rows
from stagework.inference.model import Model


def write_predictions(
    model: Path,
    input: Path | None,
    output: Path | None,
    settings: list[str],
    trust_code: bool,
    **extras: Any,
) -> None:
    """`extras` are the options that have flags of their own."""
    asked = {name: own for name, own in extras.items() if own is not None and own is not False}
    is_table = output is not None and output.suffix.lower() == ".csv"
    target = output if output is None or is_table else output / "predictions.csv"
    if target and input and target.exists() and target.resolve().is_relative_to(input.resolve()):
        raise StageworkError(f"writing {target} would replace an input. Choose another output.")
    folder = Path("predictions") if output is None else output.parent if is_table else output
    table = sys.stdout
    with redirect_stdout(sys.stderr):  # progress and warnings stay out of the table
        blocks = Model(model, trust_code).predict_blocks(
            input, folder, **dict(map(_option, settings)) | asked
        )
        first = next(blocks)
        rows = (
            row
            for block in chain([first], blocks)
            for row in block.itertuples(index=False, name=None)
        )
        if target is None or ("output" in first and not is_table):
            write_rows(table, list(first), rows)
        else:
            write_csv(target, list(first), rows)


def _option(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    try:
        if equals:
            return key, YAML(typ="safe", pure=True).load(value) if value.startswith("[") else value
    except YAMLError:
        pass
    raise StageworkError(f"-S {text}: write it like -S temperature=0.8 or -S 'primer=[60, -2]'.")
