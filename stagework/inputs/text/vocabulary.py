"""Split texts into words, and map the words to rows of the vector table."""

import json
import re
import unicodedata
from array import array
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import regex

from stagework.core.hashing import stable_hash
from stagework.store.columns import Ragged

# Scripts that are written without spaces get a token for each character.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー]"
# English clitics come off as they do in GloVe's vocabulary: do|n't, dog|'s.
_WORDS = r"{w}+(?=n't\b)|n't\b|(?<={w})'(?:s|m|d|re|ve|ll)\b|\d+(?:[.,:]\d+)+|{w}+"
_ASCII = re.compile(_WORDS.format(w="[a-z0-9]") + r"|[!-~]", re.IGNORECASE)
_ANY = regex.compile(
    _WORDS.format(w=rf"(?:[[\p{{L}}\p{{N}}]--{UNSPACED}][\p{{M}}\u200c\u200d]*)")
    + r"|(?=[^\s\p{Cc}\p{Cf}])\X",
    regex.IGNORECASE | regex.VERSION1,
)
_PLAIN = str.maketrans("‘’“”", "''\"\"", "\u00ad")
UNKNOWN_ROWS = 100  # they follow the known words; a word without a vector gets one by its hash
STRETCHES_KEPT = 1 << 17  # what lies between spaces recurs, and is tokenised only once


def tokenise(text: str) -> list[str]:
    if text.isascii():
        return _ASCII.findall(text)
    tokens: list[str] = _ANY.findall(unicodedata.normalize("NFC", text).translate(_PLAIN))
    return tokens


class WordIds(dict[str, int]):
    """Maps a word to its own row, else to that of its lower case, else to an unknown row."""

    def __init__(self, words: Sequence[str]) -> None:
        super().__init__((word, row) for row, word in enumerate(words))
        self.known = len(words)

    def __missing__(self, word: str) -> int:
        lower = word.lower()
        self[word] = self[lower] if lower != word else self.known + stable_hash(word) % UNKNOWN_ROWS
        return self[word]


class _StretchIds(dict[str, bytes]):
    """A cache from text between two spaces to its words' rows, packed as int32."""

    def __init__(self, ids: WordIds) -> None:
        self._ids = ids

    def __missing__(self, stretch: str) -> bytes:
        if len(self) >= STRETCHES_KEPT:
            self.clear()
        self[stretch] = array("i", [self._ids[word] for word in tokenise(stretch)]).tobytes()
        return self[stretch]


class Vocabulary:
    """Numbers tokens by a list of words, or by the JSON of a Hugging Face tokenizer."""

    def __init__(self, words: Sequence[str], tokenizer: str | None = None) -> None:
        self._ids = WordIds(words)
        self._stretch_ids = _StretchIds(self._ids)
        self._tokenizer: Any = None
        self.unknown_id = -1  # the tokenizer's, if it has one
        if tokenizer:
            from tokenizers import Tokenizer

            definition = json.loads(tokenizer) | {"padding": None, "truncation": None}
            self._tokenizer = Tokenizer.from_str(json.dumps(definition))
            model = definition["model"]
            if model.get("unk_token"):
                self.unknown_id = model["vocab"][model["unk_token"]]
            elif model.get("unk_id") is not None:
                self.unknown_id = model["unk_id"]

    def encode(self, texts: Iterable[str]) -> Ragged:
        """Give each text's rows. Every text gets at least one, even if it has no words."""
        if self._tokenizer:
            encoded = self._tokenizer.encode_batch(list(texts), add_special_tokens=False)
            packed = [array("i", encoding.ids or [0]).tobytes() for encoding in encoded]
        else:
            ids_of, nothing = self._stretch_ids.__getitem__, array("i", [self._ids[""]]).tobytes()
            packed = [b"".join(map(ids_of, text.split())) or nothing for text in texts]
        lengths = np.fromiter(map(len, packed), np.int64, len(packed)) // 4
        return Ragged.from_lengths(np.frombuffer(b"".join(packed), np.int32), lengths)

    def tokens(self, text: str) -> list[str]:
        if self._tokenizer:
            return [self._tokenizer.id_to_token(row) for row in self.encode([text])[0].tolist()]
        return tokenise(text) or [""]
