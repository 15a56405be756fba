"""Write predictions as CSV, Parquet, JSON Lines or xlsx, a block at a time."""

import csv
import datetime
import json
import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout, suppress
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from stagework.config.overrides import parse_overrides
from stagework.core.errors import StageworkError, Unreadable
from stagework.core.files import Listing, inert
from stagework.core.log import printable, shortened
from stagework.serving.answering import OF_LABELS, rows_of
from stagework.serving.extras import Block
from stagework.serving.label_studio import holds_tasks, write_tasks
from stagework.serving.outputs import OutputFolder, refuse_input, replacing
from stagework.sources.files import input_paths
from stagework.sources.tables.read import ENDINGS, read_rows
from stagework.sources.tables.rows import Columns, is_blank

_MENTION = re.compile(r"[-+@][^\W\d_][^(|!]*")  # such as "@shop", which can call nothing
_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_CHARACTERS = 1_048_576, 16_384, 32_000
_EXACT_DIGITS = 15  # of a spreadsheet's numbers


def write_predictions(
    predict_blocks: Callable[..., Iterator[Block]],
    input: Path | None,
    output: Path | None,
    settings: list[str],
    format: str | None = None,
    question: str = "label",
    **extras: Any,
) -> None:
    """`extras` are the options that have flags of their own."""
    asked = {
        name: value for name, value in extras.items() if value is not None and value is not False
    }
    ending = output.suffix.lower() if output else ""
    if format and ending != ".json":
        raise StageworkError(
            f"--format {format} needs a .json file to write, such as -o tasks.json."
        )
    is_table = ending in _WRITERS or bool(format)
    if output and ending in ENDINGS and not is_table and not output.is_dir():
        raise StageworkError(f"-o {output}: a table's name must end in {', '.join(_WRITERS)}.")
    asked |= {"with_paths": True} if format else {}
    target = output if output is None or is_table else output / "predictions.csv"
    options = parse_overrides(settings) | asked
    inputs = list(input_paths(input, options))
    if target:
        refuse_input(target, inputs)
    place = Path("predictions") if output is None else output.parent if is_table else output
    table = sys.stdout
    # Progress and warnings stay out of the table. No file is replaced until all are made.
    with redirect_stdout(sys.stderr), OutputFolder(place, inputs) as folder:
        answers = map(folder.with_final_paths, predict_blocks(input, folder.staging, **options))
        header = list(first := next(answers))
        blocks = _with_an_answer(chain([first], answers))
        if target is None or ("output" in header and not is_table):
            _write_text(table, header, blocks, _printed)
        elif format:
            with replacing(target, holds_tasks) as path:
                write_tasks(path, chain.from_iterable(map(plain_records, blocks)), question)
        else:
            with replacing(target, lambda _: _holds_predictions(target, header)) as path:
                _WRITERS[target.suffix.lower()](path, header, blocks)
        folder.commit()


def _with_an_answer(blocks: Iterator[Block]) -> Iterator[Block]:
    """Pass the blocks on, and then fail if every row has an error."""
    is_answered, first = False, ""
    for block in blocks:
        errors = list(zip(block.get("id", ()), block.get("error", ()), strict=False))
        is_answered |= not all(isinstance(error, str) and error for _, error in errors)
        first = first or "".join(f"{name}: {error}" for name, error in errors[:1])
        yield block
    if first and not is_answered:
        raise StageworkError(f"no input can be answered, such as {first}.")


def _holds_predictions(path: Path, header: list[str]) -> bool:
    """Whether the file has this table's columns, or another model's."""

    def choose(names: Sequence[str]) -> Columns | None:
        names = [name for name in names if name != "error"]
        answers = [name for name in names if name.startswith(("p_", "e_"))]
        is_alike = names[:1] == ["id"] and len(answers) > 1 and names[-1] in answers
        is_same = names == [name for name in header if name != "error"]
        return Columns([0]) if is_alike or is_same else None

    with suppress(Unreadable):
        next(read_rows(path, choose), None)
        return True
    return False


def _printed(cell: object) -> object:
    return printable(cell) if isinstance(cell, str) and _MENTION.fullmatch(cell) else inert(cell)


def _write_text(
    file: TextIO, header: list[str], blocks: Iterator[Block], escape: Callable[[object], object]
) -> None:
    def cells(name: str, column: Any) -> Any:
        if isinstance(column, np.ndarray) and column.dtype.kind == "f":
            return np.ma.masked_array(column, np.isnan(column))  # which lists gaps as None
        filled = ("" if type(cell) is not str and is_blank(cell) else cell for cell in column)
        if OF_LABELS.fullmatch(name):
            return [printable(str(cell)) for cell in filled]
        return list(map(escape, filled))

    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(escape, header))
    for block in blocks:
        writer.writerows(rows_of({name: cells(name, block[name]) for name in header}))


def _write_csv(path: Path, header: list[str], blocks: Iterator[Block]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        _write_text(file, header, blocks, inert)


def plain_records(block: Block) -> Iterator[dict[str, Any]]:
    """Yield the rows with None for what JSON and spreadsheets lack: NaN and infinity."""
    for row in rows_of(block):
        cells = (None if type(cell) is float and not math.isfinite(cell) else cell for cell in row)
        yield dict(zip(block, cells, strict=True))


def _write_json_lines(path: Path, header: list[str], blocks: Iterator[Block]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        for record in chain.from_iterable(map(plain_records, blocks)):
            print(json.dumps(record, ensure_ascii=False, default=str), file=file)


def _write_parquet(path: Path, header: list[str], blocks: Iterator[Block]) -> None:
    import pyarrow
    from pyarrow import parquet

    def array(name: str, column: Any, kind: Any = None) -> Any:
        """The first block decides the type. A column of mixed or of no values becomes text."""
        if isinstance(column, list):
            column = [str(cell) if isinstance(cell, Listing) else cell for cell in column]
        with suppress(pyarrow.ArrowException, OverflowError, UnicodeError):
            typed = pyarrow.array(column, from_pandas=True)
            if typed.type == kind or (kind is None and typed.type != pyarrow.null()):
                return typed
            if kind not in (None, pyarrow.string()) and typed.type != pyarrow.string():
                return typed.cast(kind)
        if kind not in (None, pyarrow.string()):
            raise StageworkError(f"the column '{name}' changes its type. Write CSV or JSON Lines.")
        texts = (None if cell is None else str(cell).encode(errors="replace") for cell in column)
        return pyarrow.array(texts, pyarrow.string())

    first = next(blocks)
    schema = pyarrow.schema([(name, array(name, first[name]).type) for name in header])
    with parquet.ParquetWriter(path, schema) as writer:
        for block in chain([first], blocks):
            arrays = [array(field.name, block[field.name], field.type) for field in schema]
            writer.write_table(pyarrow.table(arrays, schema=schema))


def _write_workbook(path: Path, header: list[str], blocks: Iterator[Block]) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def cell(value: Any) -> Any:
        is_plain_date = isinstance(value, datetime.date) and not getattr(value, "tzinfo", None)
        is_number = isinstance(value, float) or (
            isinstance(value, int) and abs(value) < 10**_EXACT_DIGITS
        )
        if value is None or is_number or is_plain_date:
            return value
        text = WriteOnlyCell(sheet, shortened(printable(str(value)), _SHEET_CHARACTERS))
        text.data_type = "s"  # never a formula
        return text

    rows = (record.values() for block in blocks for record in plain_records(block))
    try:
        for count, row in enumerate(chain([header], rows), 1):
            if count > _SHEET_ROWS or len(header) > _SHEET_COLUMNS:
                raise StageworkError("the table is too large for a sheet. Write CSV or Parquet.")
            sheet.append(list(map(cell, row)))
    finally:
        book.save(path)  # which also removes openpyxl's own temporary file


_WRITERS = {
    ".csv": _write_csv,
    ".parquet": _write_parquet,
    ".jsonl": _write_json_lines,
    ".xlsx": _write_workbook,
}
