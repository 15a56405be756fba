"""Which instrument plays a track: by the user's map, else by its name, else by its program."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from stagework.core.errors import StageworkError, Unreadable, listing
from stagework.io.scores.score import Part
from stagework.io.sources.streams import read_lines
from stagework.io.tables.cells import split_line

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
    found = [
        (len(match.group()), instrument, programs[0])
        for instrument, (programs, pattern) in _INSTRUMENTS.items()
        if (match := re.search(rf"\b(?:{pattern})", _plain(name)))
    ]
    return max(found, key=lambda entry: entry[0])[1:] if found else None


def instruments_of(part: Part, given: Mapping[str, str]) -> list[Instrument]:
    """Return no instrument for unpitched percussion, and several for a mapped "A and B"."""
    program = part.program or 0
    if mapped := {_key(track): name for track, name in given.items()}.get(_key(part.name)):
        names = [
            name
            for name in re.split(r"\s+and\s+", mapped, flags=re.IGNORECASE)
            if not _UNPITCHED.search(_plain(name))
        ]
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
    """From texts such as `Oboe:1, Cello`: each one's place in `known`, and its voices or 0."""
    places, voices = {name.casefold(): place for place, name in enumerate(known)}, {}
    for entry in filter(str.strip, ",".join(wanted).split(",")):
        name, colon, count = (" ".join(own.split()) for own in entry.partition(":"))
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
