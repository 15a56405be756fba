"""Draw PNG and PDF files reproducibly: the same input gives the same bytes."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from stagework.core.log import printable

# Publishers refuse the Type 3 fonts that a PDF would otherwise get.
_STYLE = {"text.parse_math": False, "font.size": 9, "pdf.fonttype": 42}


@contextmanager
def picture(path: Path, width: float, height: float) -> Iterator[Figure]:
    """Yield a figure and then save it. It ignores matplotlibrc, and never reads `$` as math."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((width, height), dpi=100, layout="constrained")
        yield figure
        is_pdf = path.suffix.lower() == ".pdf"
        figure.savefig(path, metadata={"CreationDate" if is_pdf else "Software": None})


def short(text: str, most: int = 24) -> str:
    text = printable(" ".join(text.split()))
    return text if len(text) <= most else text[: most - 1] + "…"


def draw_weights(path: Path, weights: Mapping[str, np.ndarray]) -> None:
    """Draw a histogram and a heat map of each weight tensor."""
    with picture(path, 9, 0.4 + 1.3 * len(weights)) as figure:
        grid = figure.subplots(len(weights), 2, squeeze=False)
        for (histogram, matrix), (name, values) in zip(grid, weights.items(), strict=True):
            limit = float(np.abs(values).max()) or 1.0
            histogram.hist(values.ravel(), bins=60, range=(-limit, limit))
            histogram.set(title=f"{name} {list(values.shape)}", yticks=[])
            rows = values.reshape(len(values), -1)
            matrix.imshow(rows, cmap="RdBu", vmin=-limit, vmax=limit, aspect="auto")
