"""Store a photo's mask, which holds a class's number for each pixel, in little room."""

import zlib
from typing import Any

import numpy as np

VOID_CLASS = 255  # stands where nobody annotated


def packed_mask(mask: np.ndarray) -> np.ndarray:
    return np.frombuffer(zlib.compress(mask.astype(np.uint8, copy=False).tobytes(), 1), np.uint8)


def unpacked_mask(packed: np.ndarray, shape: Any) -> np.ndarray:
    return np.frombuffer(zlib.decompress(packed.tobytes()), np.uint8).reshape(shape)
