"""A small generated set of sentence pairs, with word vectors to go with it."""

import json
from pathlib import Path

import numpy as np

_ANIMALS = ["dog", "cat", "horse", "rabbit", "goat", "fox"]
_COLOURS = ["brown", "black", "white", "small"]
_PLACES = ["park", "garden", "field", "street", "barn", "forest"]
_ACTIVE, _RESTING = ["runs", "jumps", "plays"], ["sleeps", "rests", "dozes"]
_GUESSES = ["hungry", "old", "lost", "famous"]
_SIZES = {"train": 600, "valid": 90, "test": 90}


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
