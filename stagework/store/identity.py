"""Hash examples by their content, so that they are recognised under any name or path."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from stagework.core.hashing import file_digest, stable_hash
from stagework.store.columns import Table
from stagework.store.hdf5 import read_table, write_table
from stagework.store.splits import GIVEN_SPLIT

# Optional column: a hash of the saved input, if the reader's `fingerprint` depends on settings.
SAVED_HASH = "saved_hash"
# Optional column: what the split hashes, if `group` depends on file names or on other examples.
SPLIT_ANCHOR = "split_anchor"
# No part of the content, so that test sets that were stored without dynamics are recognised.
DYNAMICS = "score_dynamics"
OUTLINED = "outlined"  # the structures that a scan has a mask of, where each has its own file
NOT_CONTENT = (
    *("file", "id", "group", "stratum"),
    *(GIVEN_SPLIT, SAVED_HASH, SPLIT_ANCHOR, DYNAMICS, OUTLINED),
)
# In the normaliser's folder, and beside the models. It shows whether an example was in the data,
# so it stays out of the folders that people ship.
TRAINED_ON = "trained_on.h5"
_TRUTH = ("label", "mask")


def _row_hashes(examples: Table, rows: np.ndarray, names: list[str]) -> np.ndarray:
    hashes = (
        stable_hash(*(cell if isinstance(cell, str) else cell.tobytes() for cell in cells))
        for _, block in examples.select(*names).blocks(rows)
        for cells in zip(*block.columns.values(), strict=True)
    )
    return np.fromiter(hashes, np.int64, len(rows))


def input_hashes(examples: Table, rows: np.ndarray) -> np.ndarray:
    """Hash each row's input. Correcting its label does not change the hash."""
    for name in (SAVED_HASH, "fingerprint"):
        if name in examples:
            return examples[name][rows].astype(np.int64)
    names = sorted(set(examples.columns) - {*NOT_CONTENT, *_TRUTH})
    return _row_hashes(examples, rows, names or ["id"])


def example_hashes(examples: Table, rows: np.ndarray) -> np.ndarray:
    """Hash each row's input together with its label or mask."""
    hashes = input_hashes(examples, rows)
    truth = [name for name in _TRUTH if name in examples]
    return hashes ^ _row_hashes(examples, rows, truth) if truth else hashes


def _marks(examples: Table, rows: np.ndarray) -> np.ndarray:
    """Return the hashes that identify a copy of each row, shaped (kinds, rows)."""
    kinds = [input_hashes(examples, rows)]
    if SAVED_HASH in examples:
        kinds.append(examples["fingerprint"][rows])
    return np.stack(kinds)


def save_trained_on(folder: Path, examples: Table, train: np.ndarray) -> None:
    write_table(folder / TRAINED_ON, Table({"hash": np.unique(_marks(examples, train))}))


def join_trained_on(folder: Path, sources: Iterable[Path | None]) -> str | None:
    """Merge the hashes of those files that exist. Return the new file's MD5, if any."""
    if not (hashes := [read_table(path)["hash"] for path in sources if path and path.is_file()]):
        return None
    write_table(folder / TRAINED_ON, Table({"hash": np.unique(np.concatenate(hashes))}))
    return file_digest(folder / TRAINED_ON, "md5")


def was_trained_on(hashes: Path | None, examples: Table, rows: np.ndarray) -> np.ndarray | None:
    """Check whether each row's input is among a model's `hashes`. None if it has no hashes."""
    if hashes is None:
        return None
    return np.asarray(np.isin(_marks(examples, rows), read_table(hashes)["hash"]).any(0))
