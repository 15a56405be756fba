"""Cutting text in any script into words."""

import re
import unicodedata

import regex

# Scripts that are written without spaces get a token for each character.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー]"
# English clitics come off as they do in GloVe's vocabulary: do|n't, dog|'s.
_WORDS = r"{w}+(?=n't\b)|n't\b|(?<={w})'(?:s|m|d|re|ve|ll)\b|\d+(?:[.,:]\d+)+|{w}+"
_ASCII = re.compile(_WORDS.format(w="[a-z0-9]") + r"|[!-~]", re.IGNORECASE)
_ANY = regex.compile(
    _WORDS.format(w=rf"(?:[[\p{{L}}\p{{N}}]--{_UNSPACED}][\p{{M}}\u200c\u200d]*)")
    + r"|(?=[^\s\p{Cc}\p{Cf}])\X",
    regex.IGNORECASE | regex.VERSION1,
)
_PLAIN = str.maketrans("‘’“”", "''\"\"", "\u00ad")


def tokenise(text: str) -> list[str]:
    if text.isascii():
        return _ASCII.findall(text)
    tokens: list[str] = _ANY.findall(unicodedata.normalize("NFC", text).translate(_PLAIN))
    return tokens
