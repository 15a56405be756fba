"""Hash examples by their content, so that they are recognised under any name or path."""

import numpy as np

from stagework.core.hashing import stable_hash
from stagework.store.columns import Table
from stagework.store.other_cells import OTHER_CELLS
from stagework.store.splits import GIVEN_SPLIT

# Optional column: a hash of the saved input, if the reader's `fingerprint` depends on settings.
SAVED_HASH = "saved_hash"
# Optional column: what the split hashes, if `group` depends on file names or on other examples.
SPLIT_ANCHOR = "split_anchor"
# Optional column: equal for copies that `fingerprint` tells apart, such as swapped pairs.
COPY_KEY = "copy_key"
# Optional columns of image files, by which one that was saved again is recognised.
THUMBNAIL, SAVED_AS = "thumbnail", "saved_as"
# No part of the content, so that test sets that were stored without dynamics are recognised.
DYNAMICS = "score_dynamics"
OUTLINED = "outlined"  # the structures that a scan has a mask of, where each is named
VOID = "void"  # marks the voxels of a mask that nobody annotated
NOT_CONTENT = (
    *("file", "id", "group", "stratum"),
    *(GIVEN_SPLIT, SAVED_HASH, SPLIT_ANCHOR, DYNAMICS, OUTLINED, VOID),
    *(COPY_KEY, THUMBNAIL, SAVED_AS, OTHER_CELLS),
)
_TRUTH = ("label", "mask", "spans")


def row_hashes(examples: Table, rows: np.ndarray, names: list[str]) -> np.ndarray:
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
    return row_hashes(examples, rows, names or ["id"])


def example_hashes(examples: Table, rows: np.ndarray) -> np.ndarray:
    """Hash each row's input together with its label or mask."""
    hashes = input_hashes(examples, rows)
    truth = [name for name in _TRUTH if name in examples]
    return hashes ^ row_hashes(examples, rows, truth) if truth else hashes
