"""Which files are a piano part and its arrangement, and which pieces belong to one work."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from stagework.io.sources.files import SourceFile
from stagework.io.sources.skips import Skips

_ROLE = re.compile(r"(?<![a-z])(?:(piano|solo)|orch|orchestra|ensemble)(?![a-z])", re.IGNORECASE)
_MOVEMENT = re.compile(
    r"(?<![a-z])(movement|mov|mvm?t|satz)[\W_]*(\d+|[ivx]+)(?![a-z])[^/]*", re.IGNORECASE
)
_NUMBERED = re.compile(r"(?<=/)([1-9]|0[1-9]|[ivx]+)([\W_][^/]*)?$", re.IGNORECASE)


@dataclass(frozen=True)
class Piece:
    name: str
    ensemble: SourceFile
    piano: SourceFile | None = None  # None: the piano part is the ensemble's reduction


def find_pieces(files: Sequence[SourceFile], skips: Skips) -> list[Piece]:
    """Pair files whose paths differ only in a word such as `piano`, or that share a folder."""
    roles = {file: found[-1] for file in files if (found := list(_ROLE.finditer(file.stem)))}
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
