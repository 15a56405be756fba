"""From texts to rows of the table of vectors."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from stagework.core.hashing import stable_hash
from stagework.formats.tokens import tokenise

UNKNOWN_ROWS = 100  # they follow the known words; a word without a vector gets one by its hash


class WordIds(dict[str, int]):
    """A word's own row, else that of its lower case, else an unknown row."""

    def __init__(self, words: Sequence[str]) -> None:
        super().__init__((word, row) for row, word in enumerate(words))
        self.known = len(words)

    def __missing__(self, word: str) -> int:
        lower = word.lower()
        self[word] = self[lower] if lower != word else self.known + stable_hash(word) % UNKNOWN_ROWS
        return self[word]


class Vocabulary:
    """Built from the normaliser's facts: `words`, or a Hugging Face `tokenizer`."""

    def __init__(self, facts: dict[str, Any]) -> None:
        self._ids = WordIds(facts.get("words", []))
        self._tokenizer: Any = None
        self.unknown_id = -1  # the tokenizer's, if it has one
        if "tokenizer" in facts:
            from tokenizers import Tokenizer

            definition = json.loads(facts["tokenizer"]) | {"padding": None, "truncation": None}
            self._tokenizer = Tokenizer.from_str(json.dumps(definition)).compile()
            model = definition["model"]
            if model.get("unk_token"):
                self.unknown_id = model["vocab"][model["unk_token"]]
            elif model.get("unk_id") is not None:
                self.unknown_id = model["unk_id"]

    def encode(self, texts: Iterable[str]) -> list[list[int]]:
        """Even a text of control characters alone gets one token."""
        if self._tokenizer:
            encoded = self._tokenizer.encode_batch(list(texts), add_special_tokens=False)
            return [list(encoding.ids) or [0] for encoding in encoded]
        row_of = self._ids.__getitem__
        return [list(map(row_of, tokenise(text) or [""])) for text in texts]

    def tokens(self, text: str) -> list[str]:
        if self._tokenizer:
            return [self._tokenizer.id_to_token(row) for row in self.encode([text])[0]]
        return tokenise(text) or [""]
