"""Check whether texts are in a language that an encoder knows."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import regex
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from stagework.core.errors import listing
from stagework.core.log import say
from stagework.store.columns import Table

_SAMPLE_TEXTS = 500
_LEAST_BYTES, _LEAST_CONFIDENCE = 12, 0.3  # below these, a text's language is anyone's guess
_OTHER_SCRIPT = regex.compile(r"\P{L}*+\P{Latin}+")  # however short, it is not English
_NOTABLE_SHARE = 0.2


def sample_texts(examples: Table, most: int = _SAMPLE_TEXTS) -> list[str]:
    rows = np.unique(np.linspace(0, len(examples) - 1, most).astype(int))
    return [examples["text"][row][:1000] for row in rows]


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def languages_of(texts: Iterable[str]) -> list[str]:
    """Return each text's language code, which is empty where it is unsure."""
    codes = []
    for text in (text[:1000] for text in texts):
        code, confidence = _identifier().classify(text)
        is_sure = len(text.encode()) >= _LEAST_BYTES and confidence >= _LEAST_CONFIDENCE
        codes.append(code if is_sure or _OTHER_SCRIPT.fullmatch(text) else "")
    return codes


def foreign_languages(texts: Iterable[str], known: Iterable[str]) -> str | None:
    """Name the languages that are not `known`, if a notable share of the texts is in them."""
    counts = Counter(filter(None, sample := languages_of(texts)))
    codes = {code.lower().partition("-")[0] for code in known}
    if codes & {"nb", "nn"}:
        codes.add("no")
    foreign = Counter({code: count for code, count in counts.items() if code not in codes})
    if foreign.total() <= _NOTABLE_SHARE * max(counts.total(), len(sample) / 2):
        return None
    return listing(
        f"'{code}' ({count / counts.total():.0%})"
        for place, (code, count) in enumerate(foreign.most_common(3))
        if not place or count > 0.05 * counts.total()
    )


def is_foreign(examples: Table) -> bool:
    """Whether the texts need a multilingual encoder, which is then said."""
    if foreign := foreign_languages(sample_texts(examples), ["en"]):
        say(f"The texts look like {foreign}, not English, so the encoder is multilingual.")
    return bool(foreign)


def card_languages(folder: Path) -> list[str]:
    """Read the languages in the encoder's README. Return none if it does not list them all."""
    with suppress(OSError, YAMLError, IndexError, AttributeError, TypeError, ValueError):
        header = (folder / "README.md").read_text("utf-8").split("---")[1]
        listed = YAML(typ="safe", pure=True).load(header).get("language")
        codes = [listed] if isinstance(listed, str) else list(map(str, listed))
        codes = [code for code in codes if len(code.partition("-")[0]) <= 3]
        return [] if "multilingual" in listed and len(codes) < 2 else codes
    return []
