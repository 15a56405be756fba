"""What each instrument can play."""

from typing import NamedTuple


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
    """`Violin 2` has those of a violin."""
    return _LIMITS.get(name.rstrip("0123456789 "), _UNKNOWN)
