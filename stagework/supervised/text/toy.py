"""Write the toy sets of the text preset."""

import json
from pathlib import Path

import numpy as np

_ANIMALS = ["dog", "cat", "horse", "rabbit", "goat", "fox"]
_COLOURS = ["brown", "black", "white", "small"]
_PLACES = ["park", "garden", "field", "street", "barn", "forest"]
_ACTIVE, _RESTING = ["runs", "jumps", "plays"], ["sleeps", "rests", "dozes"]
_GUESSES = ["hungry", "old", "lost", "famous"]
_SIZES = {"train": 600, "valid": 90, "test": 90}
_SYLLABLES = ["al", "bo", "ca", "den", "el", "fi", "gor", "ha", "li", "mo", "ra", "sun"]
_SENTENCES = [
    "PERSON moved to PLACE last year .",
    "In PLACE , nobody had heard of PERSON .",
    "Yesterday PERSON wrote to PERSON .",
    "The road from PLACE to PLACE is long .",
    "We saw a COLOUR ANIMAL near PLACE .",
]


def write_toy(folder: Path) -> None:
    rng = np.random.default_rng(0)

    def pick(words: list[str]) -> str:
        return words[rng.integers(len(words))]

    premises = [
        (f"A {colour} {animal} {verb} in the {place} .", animal, verb)
        for colour in _COLOURS
        for animal in _ANIMALS
        for verb in _ACTIVE + _RESTING
        for place in _PLACES
    ]
    order = iter(rng.permutation(len(premises)))
    for split, size in _SIZES.items():
        lines = []
        for number in range(size):
            premise, animal, verb = premises[next(order)]
            alike, opposite = (_ACTIVE, _RESTING) if verb in _ACTIVE else (_RESTING, _ACTIVE)
            label, ending = [
                ("entailment", pick(alike)),
                ("contradiction", pick(opposite)),
                ("neutral", f"is {pick(_GUESSES)}"),
            ][number % 3]
            lines.append(
                json.dumps(
                    {"premise": premise, "hypothesis": f"The {animal} {ending} .", "label": label}
                )
            )
        (folder / f"{split}.jsonl").write_text("\n".join(lines) + "\n")

    kinds = [
        ["a"],
        ["the"],
        ["in"],
        ["is"],
        ["."],
        _ANIMALS,
        _COLOURS,
        _PLACES,
        _ACTIVE,
        _RESTING,
        _GUESSES,
    ]
    with (folder / "vectors.vec").open("w") as file:
        for words in kinds:
            centre = rng.normal(size=16)
            for word in words:
                print(
                    word,
                    *(f"{value:.3f}" for value in centre + 0.4 * rng.normal(size=16)),
                    file=file,
                )


def write_toy_spans(folder: Path) -> None:
    """Write CoNLL files whose names are made up, so that a dictionary cannot know them."""
    rng = np.random.default_rng(0)

    def lines(word: str) -> list[str]:
        if word not in ("PERSON", "PLACE"):
            return [f"{rng.choice({'COLOUR': _COLOURS, 'ANIMAL': _ANIMALS}.get(word, [word]))}\tO"]
        names = ("".join(rng.choice(_SYLLABLES, 2)).title() for _ in range(rng.integers(1, 3)))
        return [f"{name}\t{'I' if n else 'B'}-{word.lower()}" for n, name in enumerate(names)]

    for split, size in _SIZES.items():
        sentences = (rng.choice(_SENTENCES).split() for _ in range(size // 2))
        blocks = ("\n".join(line for word in own for line in lines(word)) for own in sentences)
        (folder / f"{split}.conll").write_text("\n\n".join(blocks) + "\n")
