"""Turn texts into the padded token sequences that a pretrained encoder reads."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from stagework.core.errors import StageworkError
from stagework.store.columns import Table

TOKENIZER = "tokenizer.json"
_CHARACTERS_PER_TOKEN = 100  # at most; the rest of a huge text is never tokenised
Texts = Sequence[Sequence[int] | np.ndarray]  # the tokens of one example's one or two texts


def read_tokenizer(folder: Path) -> Any:
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_str((folder / TOKENIZER).read_text("utf-8"))
    except Exception as error:  # tokenizers raises nothing narrower
        raise StageworkError(
            f"{folder / TOKENIZER} cannot be read ({error}). Restore or rebuild it."
        ) from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True  # a user's "[SEP]" is text
    return tokenizer


def sequence_template(tokenizer: Any, texts: int) -> list[list[int]]:
    """List the `[token, type]` entries of a sequence. The tokens -1 and -2 stand for the texts."""
    encoding = tokenizer.encode(*["a"] * texts)
    template: list[list[int]] = []
    for token, kind, text in zip(
        encoding.ids, encoding.type_ids, encoding.sequence_ids, strict=True
    ):
        entry = [token if text is None else -1 - text, kind]
        if text is None or entry not in template:
            template.append(entry)
    return template


class EncoderTokenizer:
    """Tokenises texts for a pretrained encoder, without special tokens."""

    def __init__(self, folder: Path, description: dict[str, Any]) -> None:
        self._tokenizer, self._description = read_tokenizer(folder), description

    def encode(self, block: Table) -> tuple[list[list[int]], np.ndarray, np.ndarray]:
        """Return the tokens, their counts by example and side, and how many texts were cut."""
        description = self._description
        names = ["text", "text_pair"] if description["pairs"] else ["text"]
        prompt, window = _window(description)
        room = prompt + window * description.get("windows", 1)
        texts = [
            text[: room * _CHARACTERS_PER_TOKEN]
            for text in chain.from_iterable(zip(*(block[name] for name in names), strict=True))
        ]
        step = 2 if description["pairs"] == "joint" else 1  # once for each sequence
        texts[::step] = [description.get("prompt", "") + text for text in texts[::step]]
        if description["lower_case"]:
            texts = [text.lower() for text in texts]
        ids = [encoding.ids for encoding in self._tokenizer.encode_batch_fast(texts, False, False)]
        whole = np.array(list(map(len, ids)), np.int32).reshape(len(block), -1)
        lengths = _shared(whole, room) if description["pairs"] == "joint" else whole.clip(0, room)
        kept = [tokens[:length] for tokens, length in zip(ids, lengths.ravel(), strict=True)]
        return kept, lengths, (lengths < whole).sum(1)


def _window(description: dict[str, Any]) -> tuple[int, int]:
    """Return how many of a sequence's tokens are the prompt's, and how many can be a text's."""
    special = sum(token >= 0 for token, _ in description["template"])
    prompt = description.get("prompt_tokens", 0)
    return prompt, description["max_tokens"] - special - prompt


def windows(description: dict[str, Any], tokens: Sequence[int] | np.ndarray) -> Texts:
    """Cut a text's tokens into the fewest equal parts that fit. Each starts with the prompt."""
    prompt, window = _window(description)
    if len(tokens) <= prompt + window:
        return [tokens]
    parts = np.array_split(tokens[prompt:], -(-(len(tokens) - prompt) // window))
    return [[*tokens[:prompt], *part.tolist()] for part in parts]


def _shared(lengths: np.ndarray, room: int) -> np.ndarray:
    """Cut the longer text of a pair first, until both fit."""
    first = np.minimum(lengths[:, 0], np.maximum(room // 2, room - lengths[:, 1]))
    return np.stack([first, np.minimum(lengths[:, 1], room - first)], 1)


def encoder_batch(description: dict[str, Any], examples: Sequence[Texts]) -> dict[str, np.ndarray]:
    """Give `ids0`, `types0`, `mask0` and `second0`, which is true from where a second text starts.

    Second texts that are encoded apart have the same with a 1. With long texts, these have a row
    for each window, and `windows` has each window's share in each text.
    """
    template = description["template"]
    if description.get("windows", 1) > 1:
        parts = [windows(description, texts[0]) for texts in examples]
        counts = np.array(list(map(len, parts)))
        shares = np.diag(1 / counts).astype(np.float32).repeat(counts, 1)
        flat = [[window] for window in chain.from_iterable(parts)]
        return {"windows": shares, **sequences(template, flat, 0)}
    if description["pairs"] != "apart":
        return sequences(template, examples, 0)
    first, second = ([[texts[side]] for texts in examples] for side in (0, 1))
    return sequences(template, first, 0) | sequences(template, second, 1)


def sequences(
    template: list[list[int]], examples: Sequence[Texts], side: int, least: int = 1
) -> dict[str, np.ndarray]:
    """Fill the template with each example's texts, and pad the results to one length."""
    rows = [
        [texts[-1 - token] if token < 0 else [token] for token, _ in template] for texts in examples
    ]
    sizes = np.array([list(map(len, pieces)) for pieces in rows])
    lengths = sizes.sum(1).clip(1)  # without special tokens, a text may have none at all
    places = np.arange(max(lengths.max(), least))
    mask = places < lengths[:, None]
    filled = places < sizes.sum(1)[:, None]
    ids, types = np.zeros((2, *mask.shape), np.int64)
    ids[filled] = np.concatenate([piece for pieces in rows for piece in pieces])
    types[filled] = np.repeat([kind for _, kind in template] * len(rows), sizes.ravel())
    tokens = [token for token, _ in template]
    second = np.full(mask.shape, side == 1)
    if -2 in tokens:
        second = places >= sizes[:, : tokens.index(-2)].sum(1, keepdims=True)
    arrays = {"ids": ids, "types": types, "mask": mask, "second": second}
    return {f"{name}{side}": array for name, array in arrays.items()}
