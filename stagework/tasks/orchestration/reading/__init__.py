"""Piano parts and their arrangements, from pairs of scores or from ensemble scores alone."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stagework import task
from stagework.core import paths
from stagework.core.errors import Unreadable
from stagework.core.files import write_csv
from stagework.core.hashing import file_digest, stable_hash
from stagework.formats.scores import score_files
from stagework.formats.scores.corpus import corpus_source
from stagework.formats.scores.score import VELOCITY
from stagework.sources.downloads import Download
from stagework.sources.files import Source, open_source
from stagework.sources.parallel import parse_all
from stagework.sources.skips import Skips
from stagework.splitting import linked_groups
from stagework.tasks.orchestration.reading import toy
from stagework.tasks.orchestration.reading.instruments import place_in_score
from stagework.tasks.orchestration.reading.pairing import Piece, find_pieces, work_of
from stagework.tasks.orchestration.reading.pieces import parse_piece
from stagework.tasks.orchestration.settings import Settings

LOP = Download(
    "https://raw.githubusercontent.com/qsdfo/LOP_database/97f15c4be78aa27761237d5ff676a5597aa3213e/aligned.zip",
    "sha256:7ceb6560578a489bda7b14752793b24c3d13fec0257fd35ca79474126e316c2b",
)


def _quartets() -> Source:
    source = corpus_source("haydn/**/*.mxl", "mozart/**/*.mxl", "beethoven/**/*.mxl")
    voices = [("Violin", 40), ("Violin 2", 40), ("Viola", 41), ("Cello", 42)]
    return Source(
        [file for file in source.files if "k545" not in file.name], {"voices": voices}
    )  # a piano sonata


def _chorales() -> Source:
    voices = [(name, 52) for name in ("Soprano", "Alto", "Tenor", "Bass")]
    return replace(corpus_source("bach/bwv*.mxl", "bach/bwv*.xml"), hints={"voices": voices})


class Reader(task.Reader[Settings]):
    named_sets = {
        "quartets": _quartets,
        "chorales": _chorales,
        "lop": lambda: open_source(LOP.fetch()),
    }

    def write_toy(self, folder: Path) -> None:
        toy.write_toy(folder)

    def read(self, source: Source, skips: Skips) -> Iterator[Mapping[str, Any]]:
        settings = self.settings.ingest
        pieces = find_pieces(score_files(source, skips, silently=(".csv",)), skips)
        parse = partial(parse_piece, settings=settings, voices=source.hints.get("voices"))
        programs: dict[str, int] = {}
        matches = []
        for piece, work, parsed in zip(
            pieces, _works(pieces, settings.works), parse_all(parse, pieces), strict=True
        ):
            if isinstance(parsed, Unreadable):
                skips.failed(piece.name if piece.piano else piece.ensemble.name, parsed)
                continue
            for file, reason in parsed.ignored:
                skips.left_out(file, reason)
            parts = []
            for (name, program), notes in parsed.parts:
                programs.setdefault(name, program)
                parts.append(notes.copy())
                parts[-1][:, VELOCITY] = list(programs).index(name)
            ensemble = np.concatenate(parts)
            matches.append((piece.name, round(parsed.match, 3), len(parsed.frames)))
            yield {
                "file": [piece.ensemble.name],
                "id": [piece.name],
                "group": [work],
                "fingerprint": [stable_hash(ensemble.tobytes())],
                "piano": [parsed.piano],
                "ensemble": [ensemble],  # notes with the instrument in place of the velocity
                "frames": [parsed.frames.astype(np.int32)],
                "tempos": [np.array(parsed.timing.tempos, np.float64).reshape(-1, 2)],
                "metres": [np.array(parsed.timing.metres, np.float64).reshape(-1, 3)],
            }
        write_csv(paths.INGESTED / "matches.csv", ["piece", "match", "frames"], matches)
        self.meta["instruments"] = [
            {"name": name, "program": program, "place": place_in_score(name)}
            for name, program in programs.items()
        ]


def _works(pieces: list[Piece], rule: str) -> list[str]:
    """Each piece's group: its work, joined with every work that has an identical file."""
    uses = [
        (index, work_of(piece, rule), file_digest(file.path) if file.path.is_file() else file.name)
        for index, piece in enumerate(pieces)
        for file in (piece.ensemble, piece.piano)
        if file
    ]
    if not uses:
        return []
    indices, works, digests = map(np.array, zip(*uses, strict=True))
    return list(dict(zip(indices, linked_groups(works, digests).tolist(), strict=True)).values())
