"""Find the words that a text's answer rests on, by leaving them out."""

from itertools import pairwise

import numpy as np

from stagework.inputs.input import Columns
from stagework.inputs.text.terms import WORD
from stagework.supervised.occlusion import Occlusion

Word = tuple[str, str]  # the column that it is in, and its lower case
_MOST_GROUPS = 24  # of words, that are left out in turn
_KEPT_GROUPS = 6  # whose words go on to the next round
_TEXTS_TOGETHER = 64


def word_reasons(occlusion: Occlusion, sides: list[str]) -> Columns:
    count, effects = len(occlusion.examples), list[dict[str, float]]()
    for start in range(0, count, _TEXTS_TOGETHER):
        effects += _effects(occlusion, sides, range(start, min(start + _TEXTS_TOGETHER, count)))
    return occlusion.columns(effects)


def _effects(occlusion: Occlusion, sides: list[str], rows: range) -> list[dict[str, float]]:
    """A long text is narrowed down in rounds, so that it takes a few dozen predictions."""
    texts = {row: {side: occlusion.examples[side][row] for side in sides} for row in rows}
    names = {row: _words(texts[row]) for row in rows}
    left = {row: list(names[row]) for row in rows if names[row]}
    found: dict[int, dict[str, float]] = {row: {} for row in rows}
    while left:
        groups = {row: _grouped(words) for row, words in left.items()}
        tried = [(row, set(group)) for row in groups for group in groups[row]]
        changed = {
            side: [_without(texts[row][side], side, group) for row, group in tried]
            for side in sides
        }
        effects = occlusion.effects(np.array([row for row, _ in tried]), changed)
        ends = np.cumsum([len(groups[row]) for row in groups])
        for row, own in zip(groups, np.split(effects, ends[:-1]), strict=True):
            if len(own) == len(words := left.pop(row)):
                found[row] = dict(zip(map(names[row].__getitem__, words), own, strict=True))
            else:
                best = np.sort(occlusion.strongest(own)[:_KEPT_GROUPS])
                left[row] = [word for place in best for word in groups[row][place]]
    return list(found.values())


def _words(texts: dict[str, str]) -> dict[Word, str]:
    """Name the distinct words as they are first spelt, and in a pair also by their column."""
    names: dict[Word, str] = {}
    for side, text in texts.items():
        for word in filter(str.isprintable, WORD.findall(text)):
            if word.isalnum() or not word.isascii() or "_" in word:
                names.setdefault((side, word.casefold()), f"{side}: " * (len(texts) > 1) + word)
    return names


def _grouped(words: list[Word]) -> list[list[Word]]:
    ends = np.linspace(0, len(words), min(len(words), _MOST_GROUPS) + 1).round().astype(int)
    return [words[start:end] for start, end in pairwise(ends)]


def _without(text: str, side: str, words: set[Word]) -> str:
    rest = WORD.sub(lambda word: "" if (side, word[0].casefold()) in words else word[0], text)
    return " ".join(rest.split()) or "."  # no model has seen an empty text
