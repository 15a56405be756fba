"""What the values in the users' mask files mean."""

import numpy as np

from stagework.store.masks import VOID_CLASS
from stagework.store.normaliser import State

COLOURED = 1 << 24  # added to a colour's 24 bits. A grey, or a palette's index, is a plain number


def colour_value(red: int, green: int, blue: int) -> int:
    return red if red == green == blue else COLOURED | red << 16 | green << 8 | blue


def as_colours(values: np.ndarray | list[int]) -> np.ndarray:
    codes = np.asarray(values, np.int32)[..., None]
    return np.where(codes < COLOURED, codes, codes >> [16, 8, 0] & 255).astype(np.uint8)


def spelt_value(value: int) -> str:
    return str(value) if value < COLOURED else f"#{value - COLOURED:06x}"


class Legend(State):
    values: list[int]  # of each class
    names: list[str]
    void: list[int] = []
    are_instances: bool = False  # whether every value but 0 is one object of the second class
    is_blurred: bool = False  # whether other values are the nearest of these, as on smooth edges
    by_index: bool = True  # whether a palette's index counts, and not its colour

    def classes(self, values: np.ndarray) -> np.ndarray:
        """Number a file's values by their classes."""
        distinct, places = np.unique(values, return_inverse=True)
        known = np.array([*self.values, *self.void])
        if self.are_instances:
            nearest = np.where(np.isin(distinct, self.void), len(self.values), distinct > 0)
        elif self.is_blurred:
            gaps = as_colours(distinct)[:, None].astype(int) - as_colours(known)
            nearest = np.square(gaps).sum(2).argmin(1)
        else:
            nearest = (distinct[:, None] == known).argmax(1)
        numbers = np.where(nearest < len(self.values), nearest, VOID_CLASS)
        return numbers.astype(np.uint8)[places].reshape(values.shape)

    def as_file(self, classes: np.ndarray) -> np.ndarray:
        """Turn class numbers back into the greys or colours that the users' masks have."""
        if max(self.values) >= COLOURED:
            return as_colours(self.values)[classes]
        return np.array(self.values, np.uint8 if max(self.values) < 256 else np.uint16)[classes]
