"""Recognise a text that was typed or saved again."""

import unicodedata

_FINAL_PUNCTUATION = ".!?,;:。、।؟"


def copy_key(text: str) -> str:
    """Drop the case, the spacing and the final punctuation, unless nothing else is left."""
    joined = "".join(unicodedata.normalize("NFKC", text).casefold().split())
    return joined.rstrip(_FINAL_PUNCTUATION) or joined
