"""Keep a row's other cells with its example, so that `split` can find people and times in them.

They are one text for each example, since the tables of one source may have different columns.
"""

from collections.abc import Iterable, Iterator

OTHER_CELLS = "other_cells"  # the examples' optional column
DICOM_PATIENT = "DICOM's PatientID"  # a name in it that no table gives
FILE_PATH = "photo_path"  # a column of its own: the cell that names a table row's first file
_CELL, _VALUE = "\x1e", "\x1f"  # `as_text` takes these for spaces, so no cell holds one


def pack(cells: Iterable[tuple[str, str]]) -> str:
    """Join cells, each with its column's name. Empty ones are left out."""
    return "".join([f"{_CELL}{name}{_VALUE}{cell}" for name, cell in cells if cell])


def unpack(packed: str) -> Iterator[tuple[str, str]]:
    for entry in packed.split(_CELL)[1:]:
        name, _, cell = entry.partition(_VALUE)
        yield name, cell


def cells_named(rows: Iterable[str], names: Iterable[str]) -> Iterator[str]:
    """Yield each row's cell under the first of these names that it has, or an empty text."""
    first, *others = (f"{_CELL}{name}{_VALUE}" for name in names)
    for packed in rows:
        rest = packed.partition(first)[2]
        for start in others:
            rest = rest or packed.partition(start)[2]
        yield rest.partition(_CELL)[0]
