"""Write a score as MusicXML, at sounding pitch."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from stagework.core.files import write_atomically
from stagework.core.log import printable
from stagework.music.scores.instruments import limits_of
from stagework.music.scores.score import (
    DYNAMICS,
    END,
    PITCH,
    START,
    VELOCITY,
    Part,
    Score,
    best_key,
)

QUARTER = 24  # divisions
_PLAIN_STEP, _TRIPLET_STEP = 3, 4
_TYPES = {96: "whole", 48: "half", 24: "quarter", 12: "eighth", 6: "16th", 3: "32nd"}
_PLAIN = sorted([*_TYPES, 72, 36, 18, 9], reverse=True)
_TRIPLETS = (16, 12, 8, 4)
_CLEF_LINES = {"G": 2, "F": 4, "C": 3}
_LEAST_TEMPO_CHANGE = 0.02  # a performance has one for every note
Mark = tuple[int, Element]  # a direction, and its time in divisions


@dataclass(frozen=True)
class Bar:
    start: int
    end: int
    metre: tuple[int, int]


@dataclass(frozen=True)
class Value:
    start: int
    end: int
    is_triplet: bool
    place: int  # within its quarter

    @property
    def written(self) -> tuple[str, bool]:
        """The note's type, and whether it is dotted."""
        length = (self.end - self.start) * (3 if self.is_triplet else 2) // 2
        return (_TYPES[length], False) if length in _TYPES else (_TYPES[length * 2 // 3], True)


class Grid:
    """Quantises times. A quarter has eight steps, or six where triplets fit the notes better."""

    def __init__(self, score: Score) -> None:
        notes = np.concatenate([np.zeros((0, 4)), *(part.notes for part in score.parts)])
        self._starts = np.unique(notes[:, START]) * QUARTER
        self.bars = list(_bars(score, notes[:, END].max(initial=0) * QUARTER))
        self._in_triplets, points = set[int](), [self.bars[-1].end]
        for bar in self.bars:
            for first in range(bar.start, bar.end, QUARTER):
                last = min(first + QUARTER, bar.end)
                near = self._starts[slice(*self._starts.searchsorted([first, last]))] - first
                plain, triplet = (
                    np.abs(near - step * np.rint(near / step)).sum()
                    for step in (_PLAIN_STEP, _TRIPLET_STEP)
                )
                is_triplet = last - first == QUARTER and triplet < plain / 2
                self._in_triplets |= {first} if is_triplet else set()
                points += range(first, last, _TRIPLET_STEP if is_triplet else _PLAIN_STEP)
        self._points = np.sort(points)

    def placed(self, notes: np.ndarray) -> np.ndarray:
        """Quantise notes to rows of (start, end, pitch). A short gap before a note is closed."""
        starts, ends = notes[:, [START, END]].T * QUARTER
        following = np.append(self._starts, np.inf)[self._starts.searchsorted(ends - 1e-6)]
        is_breath = following - ends <= np.minimum((ends - starts) / 4, QUARTER / 4)
        middles = (self._points[1:] + self._points[:-1]) / 2
        first = middles.searchsorted(starts).clip(max=len(middles) - 1)
        last = np.maximum(middles.searchsorted(np.where(is_breath, following, ends)), first + 1)
        return np.stack([self._points[first], self._points[last], notes[:, PITCH].astype(int)], 1)

    def values(self, bar: Bar, turns: list[int]) -> Iterator[Value]:
        """Note values that fill the bar, and break at each of the `turns`."""
        quarters = range(bar.start, bar.end, QUARTER)
        around = {time + n for time in quarters if time in self._in_triplets for n in (0, QUARTER)}
        for start, end in pairwise(sorted({bar.start, bar.end, *turns, *around})):
            while start < end:
                place = (start - bar.start) % QUARTER
                is_triplet = start - place in self._in_triplets and end - start < QUARTER
                room = min(end - start, QUARTER - place) if place else end - start
                length = max(n for n in (_TRIPLETS if is_triplet else _PLAIN) if n <= room)
                yield Value(start, start + length, is_triplet, place)
                start += length


def _bars(score: Score, length: float) -> Iterator[Bar]:
    """Divide the score into bars. A new metre starts one, and none is shorter than a 32nd note."""

    def steps(quarters: float) -> int:
        return _PLAIN_STEP * round(quarters * QUARTER / _PLAIN_STEP)

    changes = {0: (4, 4)} | {steps(time): (int(a), int(b)) for time, a, b in score.metres}
    start, times, lines = 0, sorted(changes), sorted(map(steps, score.bar_lines))
    for time, following in zip(times, [*times[1:], np.inf], strict=True):
        beats, unit = changes[time]
        while start < following:
            size = (0 if start else steps(score.pickup)) or steps(4 * beats / unit) or _PLAIN_STEP
            size = next((line - start for line in lines if line > start), size)
            yield Bar(start, end := int(min(start + size, following)), (beats, unit))
            if (start := end) >= length - 1:
                return


def write_musicxml(path: Path, score: Score) -> None:
    parts = score.parts or [Part("", 0, np.zeros((0, 4)))]
    root, grid = Element("score-partwise", version="4.0"), Grid(score)
    if score.title:
        _add(root, "movement-title", printable(score.title))
    listed = _add(root, "part-list")
    keys = score.keys or [(0, best_key(np.concatenate([part.notes for part in parts])))]
    for number, part in enumerate(parts, 1):
        entry = _add(listed, "score-part", id=f"P{number}")
        _add(entry, "part-name", printable(part.name))
        instrument = _add(entry, "score-instrument", id=f"I{number}")
        _add(instrument, "instrument-name", printable(part.name))
        midi = _add(entry, "midi-instrument", id=f"I{number}")
        _add(midi, "midi-program", (part.program or 0) + 1)
        marks = [*_dynamics(score, part, grid), *(_tempos(score) if number == 1 else ())]
        _add(root, "part", id=f"P{number}").extend(_measures(part, grid, keys, marks))
    ElementTree.indent(root, " ")
    write_atomically(path, ElementTree.tostring(root, "UTF-8", xml_declaration=True) + b"\n")


def _add(parent: Element, tag: str, text: object = None, **attributes: str) -> Element:
    child = ElementTree.SubElement(parent, tag, attributes)
    child.text = None if text is None else str(text)
    return child


def _tempos(score: Score) -> Iterator[Mark]:
    written = 0.0
    for time, tempo in dict(score.tempos).items():
        if abs(tempo - written) > _LEAST_TEMPO_CHANGE * written:
            direction, written = Element("direction", placement="above"), tempo
            metronome = _add(_add(direction, "direction-type"), "metronome")
            _add(metronome, "beat-unit", "quarter")
            _add(metronome, "per-minute", round(tempo))
            _add(direction, "sound", tempo=f"{tempo:.6g}")
            yield round(time * QUARTER), direction


def _dynamics(score: Score, part: Part, grid: Grid) -> Iterator[Mark]:
    """Yield a mark wherever the loudness changes. A performance is measured bar by bar."""
    starts, written = grid.placed(part.notes)[:, 0], ""
    lines = np.array([bar.start for bar in grid.bars])
    spans = part.notes[:, START] if score.dynamics else lines.searchsorted(starts, "right")
    for indices in np.split(np.arange(len(starts)), np.flatnonzero(np.diff(spans)) + 1):
        if not len(indices):
            continue
        loudness = np.median(part.notes[indices, VELOCITY])
        if (name := min(DYNAMICS, key=lambda name: abs(DYNAMICS[name] - loudness))) != written:
            direction, written = Element("direction", placement="below"), name
            _add(_add(_add(direction, "direction-type"), "dynamics"), name)
            _add(direction, "sound", dynamics=f"{loudness / 0.9:.0f}")  # percent of forte
            yield int(starts[indices[0]]), direction


def _measures(
    part: Part, grid: Grid, keys: list[tuple[float, int]], marks: list[Mark]
) -> Iterator[Element]:
    notes = grid.placed(part.notes)
    before: tuple[object, object] = (None, None)
    first = grid.bars[0]
    has_pickup = len(grid.bars) > 1 and first.end < 4 * QUARTER * first.metre[0] / first.metre[1]
    for number, bar in enumerate(grid.bars, not has_pickup):
        implicit = {} if number else {"implicit": "yes"}
        measure = Element("measure", {"number": f"{number:d}", **implicit})
        key = [keys[0][1], *(sharps for time, sharps in keys if time * QUARTER < bar.start + 1)][-1]
        if (key, bar.metre) != before:
            measure.append(_attributes(part, bar, key, before))
            before = key, bar.metre
        near = notes[(notes[:, 0] < bar.end) & (notes[:, 1] > bar.start)]
        inside = [(time, mark) for time, mark in marks if bar.start <= time < bar.end]
        for value in grid.values(bar, near[:, :2].clip(bar.start, bar.end).ravel().tolist()):
            for time, mark in inside:
                if value.start <= time < value.end:
                    if time > value.start:
                        (offset := Element("offset", sound="yes")).text = str(time - value.start)
                        mark.insert(1, offset)
                    measure.append(mark)
            sounding = near[(near[:, 0] <= value.start) & (near[:, 1] > value.start)]
            measure.extend(_chord(sounding, value, key))
        yield measure


def _attributes(part: Part, bar: Bar, key: int, before: tuple[object, object]) -> Element:
    attributes = Element("attributes")
    if not bar.start:
        _add(attributes, "divisions", QUARTER)
    if key != before[0]:
        _add(_add(attributes, "key"), "fifths", key)
    if bar.metre != before[1]:
        time = _add(attributes, "time")
        _add(time, "beats", bar.metre[0])
        _add(time, "beat-type", bar.metre[1])
    if not bar.start:
        limits, clef = limits_of(part.name), _add(attributes, "clef")
        _add(clef, "sign", limits.clef)
        _add(clef, "line", _CLEF_LINES[limits.clef])
        if limits.octave:
            _add(clef, "clef-octave-change", limits.octave)
    return attributes


def _chord(notes: np.ndarray, value: Value, key: int) -> Iterator[Element]:
    """Yield the notes of one value, or a rest. Notes that last longer are tied."""
    spans = {pitch: (start, end) for start, end, pitch in notes.tolist()}
    for place, pitch in enumerate(sorted(spans) or [None]):
        note, ties = Element("note"), []
        if place:
            _add(note, "chord")
        if pitch is None:
            _add(note, "rest")
        else:
            spelt, (start, end) = _add(note, "pitch"), spans[pitch]
            for tag, text in zip(("step", "alter", "octave"), _spelling(pitch, key), strict=True):
                _add(spelt, tag, text)
            ties = ["stop"] * (start < value.start) + ["start"] * (end > value.end)
        _add(note, "duration", value.end - value.start)
        for tie in ties:
            _add(note, "tie", type=tie)
        kind, is_dotted = value.written
        _add(note, "type", kind)
        if is_dotted:
            _add(note, "dot")
        signs = [("tied", tie) for tie in ties]
        if value.is_triplet:
            change = _add(note, "time-modification")
            _add(change, "actual-notes", 3)
            _add(change, "normal-notes", 2)
            ends = {"start": value.place, "stop": value.place + value.end - value.start - QUARTER}
            signs += [("tuplet", name) for name, gap in ends.items() if not gap and not place]
        if signs:
            _add(note, "notations").extend(Element(tag, type=text) for tag, text in signs)
        yield note


def _spelling(pitch: int, key: int) -> tuple[str, int, int]:
    """Spell a pitch as (step, alter, octave). In C, the notes run from E flat to G sharp."""
    fifths = (7 * pitch - key + 3) % 12 + key - 3
    alter, letter = divmod(fifths + 1, 7)
    return "FCGDAEB"[letter], alter, max((pitch - alter) // 12 - 1, 0)
