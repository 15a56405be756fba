"""Pair piano parts with their arrangements, and align each pair in time."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from stagework.core.errors import Unreadable
from stagework.music.scores.score import changes
from stagework.sources.files import SourceFile
from stagework.sources.skips import Skips

_ROLE = re.compile(r"(?<![a-z])(?:(piano|solo)|orch|orchestra|ensemble)(?![a-z])", re.IGNORECASE)
_MOVEMENT = re.compile(
    r"(?<![a-z])(movement|mov|mvm?t|satz)[\W_]*(\d+|[ivx]+)(?![a-z])[^/]*", re.IGNORECASE
)
_NUMBERED = re.compile(r"(?<=/)([1-9]|0[1-9]|[ivx]+)([\W_][^/]*)?$", re.IGNORECASE)
_SCALE = 2520  # keeps the scores whole numbers
_OPEN, _EXTEND = 3 * _SCALE, _SCALE
_MOST_CELLS = 2 * 10**9  # the traceback takes a byte for each
_SKIP_FIRST, _SKIP_SECOND, _FIRST_GOES_ON, _SECOND_GOES_ON = 1, 2, 4, 8


@dataclass(frozen=True)
class Piece:
    name: str
    ensemble: SourceFile
    piano: SourceFile | None = None  # None: the piano part is the ensemble's reduction

    @property
    def files(self) -> list[SourceFile]:
        return [self.ensemble, self.piano] if self.piano else [self.ensemble]


def find_pieces(files: Sequence[SourceFile], skips: Skips) -> list[Piece]:
    """Pair files whose paths differ only in a word such as `piano`, or that share a folder."""
    roles = {file: words[-1] for file in files if (words := list(_ROLE.finditer(file.stem)))}
    pieces = []
    unpaired = list(roles)
    for by_folder in (False, True):
        together = defaultdict(list)
        for file in unpaired:
            role, stem = roles[file], file.stem
            rest = re.sub(r"/+", "/", stem[: role.start()] + stem[role.end() :]).strip("/_-. ")
            together[str(PurePosixPath(file.name).parent) if by_folder else rest].append(file)
        unpaired = []
        for name, members in together.items():
            pianos = [file for file in members if roles[file].group(1)]
            if len(members) == 2 and len(pianos) == 1:
                members.remove(pianos[0])
                pieces.append(Piece(name.strip(".") or members[0].stem, members[0], pianos[0]))
            else:
                unpaired += members
    if not pieces:
        return [Piece(file.stem, file) for file in files]
    for file in [*unpaired, *(file for file in files if file not in roles)]:
        skips.left_out(file.name, "it has no partner, and the other scores come in pairs")
    return sorted(pieces, key=lambda piece: piece.name)


def work_of(piece: Piece, rule: str) -> str:
    if rule != "auto":
        return piece.name if rule == "file" else str(PurePosixPath(piece.name).parent)
    work = _MOVEMENT.sub("", piece.name)
    # Numbered folders of pairs are a collection, but numbered scores in a folder are movements.
    return work if piece.piano else _NUMBERED.sub("", work)


def pitch_classes(roll: np.ndarray) -> np.ndarray:
    """Each frame's set of pitch classes, as twelve bits."""
    return np.bitwise_or.reduce(roll << (np.arange(roll.shape[1], dtype=np.int32) % 12), axis=1)


def _count(bits: np.ndarray) -> np.ndarray:
    return np.bitwise_count(bits).astype(np.int32)


def similarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    size = np.maximum((_count(first) + _count(second) + 1) // 2, 1)
    value = 5 * (_count(first & second) - _count(first ^ second)) / size
    return np.where((first == 0) | (second == 0), 0, value)


def align(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Align two sequences with affine gaps and free ends. Return the matched pairs of positions."""
    if len(first) * len(second) > _MOST_CELLS:
        raise Unreadable(
            f"{len(first):,} by {len(second):,} events are too many to align; divide the piece"
        )
    kinds, kind_of = np.unique(first, return_inverse=True)
    gains = [np.rint(_SCALE * similarity(kind, second)).astype(np.int32) for kind in kinds]
    ramp = _EXTEND * np.arange(len(second) + 1, dtype=np.int32)
    way = np.empty((len(first), len(second)), np.uint8)
    best = np.zeros(len(second) + 1, np.int32)
    skip_first = np.full(len(second), -(2**30), np.int32)
    last_column = np.empty(len(first), np.int32)
    for row, kind in enumerate(kind_of):
        matched = best[:-1] + gains[kind]
        opened, extended = best[1:] - _OPEN, skip_first - _EXTEND
        skip_first = np.maximum(opened, extended)
        np.maximum(matched, skip_first, out=best[1:])
        # The best gap that ends in each column is a running maximum, so a row needs no loop.
        lifted = (best + ramp)[:-1]
        running = np.maximum.accumulate(lifted)
        skip_second = running - ramp[:-1] - _OPEN
        way[row] = (
            (skip_first > matched).view(np.uint8) * _SKIP_FIRST
            + (skip_second > best[1:]).view(np.uint8) * _SKIP_SECOND
            + (extended > opened).view(np.uint8) * _FIRST_GOES_ON
            + (running > lifted).view(np.uint8) * _SECOND_GOES_ON
        )
        np.maximum(best[1:], skip_second, out=best[1:])
        last_column[row] = best[-1]
    if best[1:].max() >= last_column.max():
        return _walk_back(way, len(first) - 1, int(best[1:].argmax()))
    return _walk_back(way, int(last_column.argmax()), len(second) - 1)


def _walk_back(way: np.ndarray, row: int, column: int) -> np.ndarray:
    pairs = []
    while row >= 0 and column >= 0:
        if way[row, column] & _SKIP_SECOND:
            while way[row, column] & _SECOND_GOES_ON:
                column -= 1
            column -= 1
            if column < 0:
                break
        if way[row, column] & _SKIP_FIRST:
            while way[row, column] & _FIRST_GOES_ON:
                row -= 1
            row -= 1
        else:
            pairs.append((row, column))
            row, column = row - 1, column - 1
    return np.array(pairs[::-1], np.int64).reshape(-1, 2)


def align_frames(piano: np.ndarray, ensemble: np.ndarray) -> np.ndarray:
    """Align two pitch-class rolls. Return the matched (piano frame, ensemble frame) pairs."""
    bounds = [np.append(np.flatnonzero(changes(roll)), len(roll)) for roll in (piano, ensemble)]
    frames = [np.empty((0, 2), np.int64)]
    for event, other in align(piano[bounds[0][:-1]], ensemble[bounds[1][:-1]]):
        (start, end), (first, last) = bounds[0][event : event + 2], bounds[1][other : other + 2]
        offsets = np.arange(end - start)
        stretched = offsets * (last - first) // len(offsets)
        frames.append(np.stack([start + offsets, first + stretched], 1))
    return np.concatenate(frames)


def match_score(piano: np.ndarray, ensemble: np.ndarray, frames: np.ndarray) -> float:
    """Score an alignment from 0 to 1, by the pitch classes that the matched frames share.

    The total is divided by the shorter side's sounding frames, so that an excerpt can score 1.
    """
    first, second = piano[frames[:, 0]], ensemble[frames[:, 1]]
    shared = _count(first & second) / np.maximum(_count(first | second), 1)
    shorter = min(np.count_nonzero(piano), np.count_nonzero(ensemble))
    return float(shared.sum() / max(shorter, np.count_nonzero(first), 1))
