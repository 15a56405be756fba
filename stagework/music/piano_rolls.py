"""Draw piano rolls: notes as bars over time and pitch."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.patches import Patch

from stagework.report.pictures import picture, short

Voices = Mapping[str, np.ndarray]  # rows that begin (start, end, pitch), with times in quarters


def draw_rolls(
    path: Path, panels: Mapping[str, Voices], span: tuple[float, float], legend: Sequence[str]
) -> None:
    """Draw a roll in each panel. Voices in `legend` get a colour, and an offset to show unisons."""
    palette = colormaps["tab10" if len(legend) <= 10 else "tab20"]
    with picture(path, 10, 0.7 + 1.7 * len(panels)) as figure:
        grid = figure.subplots(len(panels), sharex=True, sharey=True, squeeze=False)[:, 0]
        for axes, (title, voices) in zip(grid, panels.items(), strict=True):
            for name, notes in voices.items():
                shown = notes[(notes[:, 1] > span[0]) & (notes[:, 0] < span[1])]
                place = legend.index(name) if name in legend else None
                colour = "0.25" if place is None else palette(place % palette.N)
                lift = 0 if place is None else 0.6 * (0.5 - place / len(legend))
                starts, ends, pitches = shown.T[:3]
                axes.barh(pitches + lift, 0.94 * (ends - starts), 1.1, starts, color=colour)
            axes.set_title(short(title, 110), loc="left")
            axes.set(xlim=span, ylabel="MIDI pitch")
        grid[-1].set_xlabel("quarter notes")
        handles = [
            Patch(color=palette(place % palette.N), label=short(name))
            for place, name in enumerate(legend)
        ]
        if handles:
            figure.legend(handles=handles, loc="outside right center", frameon=False)
