"""Identify each track's instrument, and list what each instrument can play."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from stagework.core.errors import StageworkError, Unreadable, listing
from stagework.music.scores.score import Part
from stagework.sources.streams import read_lines
from stagework.sources.tables.delimited import split_line

# In the order of a full score. Each has its General MIDI programs, the first being the one to
# write, and its names in English, French, German and Italian.
_INSTRUMENTS: dict[str, tuple[tuple[int, ...], str]] = {
    "Piccolo": ((72,), r"picc|ottavino|petite flute|kleine flote"),
    "Flute": ((73, 74, 75), r"flut|flaut|flote|fl\b"),
    "Oboe": ((68,), r"obo|hautbois|ob\b"),
    "English horn": ((69,), r"english horn|cor anglais|corno inglese|englisch ?horn"),
    "Clarinet": ((71,), r"((contra)?bass ?)?[ck]larinet|cl\b"),
    "Saxophone": ((65, 64, 66, 67), r"((soprano|alto|tenor|baritone) )?sax"),
    "Bassoon": ((70,), r"([ck]ontr[aeo] ?)?(bassoo?n|fagot)|bsn"),
    "Horn": ((60,), r"horn|corn[oi]\b|cors?\b|hn\b"),
    "Trumpet": ((56, 59), r"trumpet|trompet|tromb[ae]\b|cornet|tpt"),
    "Trombone": ((57,), r"((alto|tenor|bass) ?)?(trombon|posaun)|tbn"),
    "Tuba": ((58,), r"(bass ?)?tuba"),
    "Timpani": ((47,), r"timpan|timbal|pauke"),
    "Glockenspiel": ((9,), r"glock"),
    "Celesta": ((8,), r"celest"),
    "Harpsichord": ((6,), r"harpsichord|cembalo|clavecin"),
    "Harp": ((46,), r"harpe?s?\b|harfe|arpa"),
    "Piano": ((0, 1, 2, 3), r"piano|klavier"),
    "Organ": ((19, 16, 17, 18, 20), r"org(an|el|ue)"),
    "Guitar": ((24, 25, 26, 27), r"guitar|gitarre|chitarra"),
    "Voice": ((52, 53, 54), r"voice|voix|choir|chorus|sopran|tenor|bariton"),
    "Violin": ((40, 110), r"violin|violons?\b|geige|fiddle|vln?\b"),
    "Viola": ((41,), r"viol[ae]s?\b|bratsche|vla\b"),
    "Cello": ((42,), r"(violon)?cell|vl?c\b"),
    "Contrabass": ((43, 32), r"([ck]ontr[ae]b?|double ?|string )bass(?!oo?n| ?clarinet)|cb\b"),
    "Strings": ((48, 49, 44, 45, 50, 51), r"strings|streicher|cordes|archi"),
}
_UNPITCHED = re.compile(
    r"\b(drum|percussion|cymbal|triangle|tam ?tam|castanet|tambourin|snare|unknown|remove|none)"
)
_FIRST_UNPITCHED_PROGRAM = 115
_MOST_VOICES = 128

Instrument = tuple[str, int]  # name and program


def _plain(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    return " ".join(re.findall("[a-z]+", letters))


def _key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def _named(name: str) -> Instrument | None:
    """Find an instrument in a track's name. The longest match wins: English horn, not horn."""
    matches = [
        (len(match.group()), instrument, programs[0])
        for instrument, (programs, pattern) in _INSTRUMENTS.items()
        if (match := re.search(rf"\b(?:{pattern})", _plain(name)))
    ]
    return max(matches, key=lambda entry: entry[0])[1:] if matches else None


def instruments_of(part: Part, given: Mapping[str, str]) -> list[Instrument]:
    """Return no instrument for unpitched percussion, and several for a mapped "A and B"."""
    program = part.program or 0
    if mapped := {_key(track): name for track, name in given.items()}.get(_key(part.name)):
        listed = re.split(r"\s+and\s+", mapped, flags=re.IGNORECASE)
        names = [name for name in listed if not _UNPITCHED.search(_plain(name))]
        return list(
            dict.fromkeys(_named(name) or (_key(name).capitalize(), program) for name in names)
        )
    if named := _named(part.name):
        return [named]
    if _UNPITCHED.search(_plain(part.name)) or program >= _FIRST_UNPITCHED_PROGRAM:
        return []
    by_program = [
        (name, programs[0]) for name, (programs, _) in _INSTRUMENTS.items() if program in programs
    ]
    return by_program or [(f"Program {program + 1}", program)]


def place_in_score(name: str) -> int:
    order = list(_INSTRUMENTS)
    stem = name.rstrip("0123456789 ")
    return order.index(stem) if stem in order else len(order)


def read_map(path: Path, encoding: str | None = None) -> dict[str, str]:
    """Read an instrument map, whose two rows hold the track names and their instruments."""
    text = read_lines(path, encoding)
    lines = [line for line in text if line.strip(" \t;,") and not line.startswith("sep=")]
    if len(lines) != 2:
        raise Unreadable(f"an instrument map has two rows, and this has {len(lines):,}")
    separator = max(";\t,|", key=lines[1].count)
    tracks, names = (split_line(line, separator) for line in lines)
    if any(cell.strip() for cell in tracks[len(names) :] + names[len(tracks) :]):
        raise Unreadable(
            f"the instrument map has {len(tracks)} track names but {len(names)} instruments"
        )
    return {track: name.strip() for track, name in zip(tracks, names, strict=False)}


def chosen_voices(wanted: Iterable[str], known: Sequence[str]) -> dict[int, int]:
    """Parse texts such as `Oboe:1, Cello` into {index in `known`: voices, or 0 if not given}."""
    places, voices = {name.casefold(): place for place, name in enumerate(known)}, {}
    for entry in filter(str.strip, ",".join(wanted).split(",")):
        name, colon, count = (" ".join(text.split()) for text in entry.partition(":"))
        usual = (_named(name) or ("",))[0]
        place = places.get(name.casefold(), places.get(usual.casefold()))
        if place is None:
            raise StageworkError(
                f"instruments: the model has not learnt '{name}'. It knows {listing(known, 40)}."
            )
        if colon and not (count.isdecimal() and 0 < int(count) <= _MOST_VOICES):
            raise StageworkError(
                f"instruments: in '{entry.strip()}', the number of voices should be from 1 to "
                f"{_MOST_VOICES}."
            )
        if place in voices:
            raise StageworkError(
                f"instruments: {known[place]} is named twice. For two, write {known[place]}:2."
            )
        voices[place] = int(count or 0)
    return voices


class Limits(NamedTuple):
    lowest: int  # sounding pitches
    highest: int
    voices: int  # the notes that an orchestra's whole section can hold at once
    clef: str = "G"
    octave: int = 0  # by which it sounds above that clef


_LIMITS = {
    "Piccolo": Limits(74, 108, 1, "G", 1),
    "Flute": Limits(60, 96, 3),
    "Oboe": Limits(58, 91, 2),
    "English horn": Limits(52, 81, 1),
    "Clarinet": Limits(49, 94, 3),
    "Saxophone": Limits(36, 88, 4),
    "Bassoon": Limits(34, 75, 3, "F"),
    "Horn": Limits(35, 77, 4),
    "Trumpet": Limits(52, 84, 3),
    "Trombone": Limits(34, 74, 3, "F"),
    "Tuba": Limits(26, 65, 1, "F"),
    "Timpani": Limits(38, 60, 2, "F"),
    "Glockenspiel": Limits(79, 108, 2),
    "Celesta": Limits(60, 108, 8),
    "Harpsichord": Limits(29, 89, 10),
    "Harp": Limits(23, 104, 8),
    "Piano": Limits(21, 108, 10),
    "Organ": Limits(24, 108, 12),
    "Guitar": Limits(40, 83, 6),
    "Voice": Limits(36, 84, 8),
    "Soprano": Limits(57, 84, 2),
    "Alto": Limits(52, 77, 2),
    "Tenor": Limits(48, 72, 2, "G", -1),
    "Bass": Limits(36, 64, 2, "F"),
    "Violin": Limits(55, 105, 4),
    "Viola": Limits(48, 88, 3, "C"),
    "Cello": Limits(36, 84, 3, "F"),
    "Contrabass": Limits(24, 67, 2, "F", -1),
    "Strings": Limits(24, 105, 10),
}
_UNKNOWN = Limits(0, 127, 128)


def limits_of(name: str) -> Limits:
    """Look up an instrument's limits. `Violin 2` has those of a violin."""
    return _LIMITS.get(name.rstrip("0123456789 "), _UNKNOWN)
