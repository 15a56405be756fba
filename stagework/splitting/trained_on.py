"""Record which examples a model trained on, and recognise them and their copies later."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from stagework.core.hashing import file_digest
from stagework.splitting.similar_images import similar_pairs
from stagework.store.columns import Ragged, Table, concatenated
from stagework.store.hdf5 import read_table, write_table
from stagework.store.identity import COPY_KEY, SAVED_AS, THUMBNAIL, input_hashes

# In the normaliser's folder, and beside the models. It shows whether an example was in the data,
# so it stays out of the folders that people ship.
TRAINED_ON = "trained_on.h5"


def _marks(examples: Table, rows: np.ndarray) -> np.ndarray:
    """Return the hashes that identify a copy of each row, shaped (kinds, rows)."""
    others = (examples[name][rows] for name in ("fingerprint", COPY_KEY) if name in examples)
    return np.stack([input_hashes(examples, rows), *others]).astype(np.int64)


def _table(hashes: np.ndarray, thumbnails: Ragged | None, saved_as: np.ndarray | None) -> Table:
    """Sort the hashes. The first few may come with an image's thumbnail."""
    hashes, firsts = np.unique(hashes, return_index=True)
    if thumbnails is None or saved_as is None:
        return Table({"hash": hashes})
    spare = firsts.max() + 1 - len(thumbnails)
    padded = Ragged.from_lengths(thumbnails.values, np.pad(thumbnails.lengths, (0, max(spare, 0))))
    settings = saved_as[firsts.clip(max=len(saved_as) - 1)]
    return Table({"hash": hashes, THUMBNAIL: padded.take(firsts), SAVED_AS: settings})


def save_trained_on(folder: Path, examples: Table, train: np.ndarray) -> None:
    thumbnails = saved_as = None
    if THUMBNAIL in examples:
        pixels, saved_as = examples[THUMBNAIL][train], examples[SAVED_AS][train]
        thumbnails = Ragged.from_lengths(pixels.ravel(), np.full(len(train), pixels.shape[1]))
    write_table(folder / TRAINED_ON, _table(_marks(examples, train).ravel(), thumbnails, saved_as))


def join_trained_on(folder: Path, sources: Iterable[Path | None]) -> str | None:
    """Merge those files that exist. Return the new file's MD5, if any."""
    if not (tables := [read_table(path) for path in sources if path and path.is_file()]):
        return None
    tables.sort(key=lambda table: THUMBNAIL not in table)

    def joined(name: str) -> Any:
        parts = [table[name] for table in tables if name in table]
        return concatenated(parts) if parts else None

    write_table(folder / TRAINED_ON, _table(joined("hash"), joined(THUMBNAIL), joined(SAVED_AS)))
    return file_digest(folder / TRAINED_ON, "md5")


def was_trained_on(path: Path | None, examples: Table, rows: np.ndarray) -> np.ndarray | None:
    """Check whether each row's input, or a copy, is in a model's file. None if it has no file."""
    if path is None:
        return None
    trained = read_table(path)
    marks = np.asarray(np.isin(_marks(examples, rows), trained["hash"]).any(0))
    if THUMBNAIL in trained and THUMBNAIL in examples:
        ours = examples[THUMBNAIL][rows]
        thumbnails = np.concatenate([ours, trained[THUMBNAIL].values.reshape(-1, ours.shape[1])])
        theirs = trained[SAVED_AS][trained[THUMBNAIL].lengths > 0]
        pairs = similar_pairs(thumbnails, np.concatenate([examples[SAVED_AS][rows], theirs]))
        first, second = np.sort(pairs, 0)
        marks[first[(first < len(rows)) & (second >= len(rows))]] = True
    return marks
