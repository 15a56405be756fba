"""The encoder's part in `normalise` and `chunk`: its cached embeddings, and their statistics."""

from typing import Any

import numpy as np

from stagework.core import paths
from stagework.pretrained.description import DESCRIPTION, optional_json
from stagework.store.hdf5 import read_table
from stagework.store.normaliser import Normaliser

_VARIANCE_FLOOR = 0.01  # of the mean variance: some dimensions of real encoders are constant


def prepared_encoder() -> dict[str, Any]:
    """The description that `embed` wrote. It is empty without an encoder."""
    return optional_json(paths.ENCODER / DESCRIPTION)


def fit_embeddings(facts: dict[str, Any], encoder: dict[str, Any], train: np.ndarray) -> Normaliser:
    """Standardise by the `train` rows alone, and measure the work of a pass over them."""
    table = read_table(paths.EMBEDDINGS)
    mean = sum(block["embedding"].sum(0, np.float64) for _, block in table.blocks(train)) / len(
        train
    )
    squares = (np.square(block["embedding"] - mean).sum(0) for _, block in table.blocks(train))
    variance = sum(squares) / len(train)
    deviation = np.sqrt(variance + _VARIANCE_FLOOR * np.mean(variance) + 1e-20)
    units = int(table["units"][train].sum())
    workload = {
        "examples": len(train),
        "units": units,
        "flops": units * encoder["flops_per_unit"],
        "pairs": bool(encoder["pairs"]),
        "width": encoder["width"],
    }
    return Normaliser(
        {**facts, "encoder": encoder, "workload": workload},
        {
            "embedding_mean": np.asarray(mean, np.float32),
            "embedding_deviation": np.asarray(deviation, np.float32),
        },
    )
