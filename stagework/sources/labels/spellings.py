"""Merge the spellings of a label, and remember the user's commonest one."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any

from stagework.core.errors import StageworkError, listing
from stagework.store.labels import canonical_label, plain_label

# A rarer spelling than this is a typo.
_COMMON_SHARE, _COMMON_ROWS = 0.1, 5
_FRACTION = re.compile(r"-?\d+[.,](\d*[1-9]\d*|00)")


class Spellings:
    """Takes `Spam` and `spam`, or `1.0` and `1`, for one label. `CO` and `Co` may be two.

    A label is held in lower case, unless only its spelling tells it from another.
    """

    def __init__(self, similar: str | None, key: str, known: Collection[str] | None) -> None:
        """`similar` is the setting `key`. `known` has a saved model's labels, which then decide."""
        self._similar = similar
        self._key = key
        self._known = known
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by table or folder
        self._separate = {
            canonical_label(label) for label in known or () if label != canonical_label(label)
        }
        self._with_stops: set[str] = set()  # labels that are another one with a full stop
        self.label = lru_cache(4096)(self._label)

    def count(self, place: str, texts: Iterable[str] | Mapping[str, int]) -> None:
        for text, count in Counter(texts).items():
            self._counts[place][plain_label(text)] += count

    def settle(self, are_folders: bool = False) -> list[str]:
        """Decide once all labels are counted, and return what was merged.

        Two tables may each have their own spelling, so only those that meet in one are in doubt.
        """
        seen = set(map(canonical_label, self._all()))
        labels = seen if self._known is None else set(self._known)
        if self._similar != "separate" and not are_folders:
            stopped = (label for label in seen if label.endswith(".") and label[:-1] in labels)
            self._with_stops = set(stopped).difference(self._known or ())
        self.label.cache_clear()
        if self._known is not None:
            return []
        for place, counts in self._counts.items():
            for label, texts in _variants(counts).items():
                least = max(_COMMON_ROWS, _COMMON_SHARE * texts.total())
                common = [text for text, count in texts.most_common() if count >= least]
                if self._similar == "separate" or (are_folders and not self._similar):
                    self._separate.add(label)
                elif len(common) > 1 and not self._similar:
                    both = " and ".join(f"'{text[:40]}' ({texts[text]:,})" for text in common[:2])
                    raise StageworkError(
                        f"{place}: the labels {both} could be one label or two. Set {self._key} "
                        "to merge for the first, or to separate for the second."
                    )
        self.label.cache_clear()
        merged = (
            " = ".join(f"'{text[:40]}'" for text, _ in texts.most_common())
            for label, texts in _variants(self._all()).items()
            if label not in self._separate
        )
        stops = (f"'{label[:-1][:40]}' = '{label[:40]}'" for label in sorted(self._with_stops))
        names = listing((*merged, *stops), 5)
        return [f"Each of these is one label: {names} ({self._key})."] if names else []

    def _label(self, text: str) -> str:
        if (label := canonical_label(text)) in self._with_stops:
            label, text = label[:-1], text.rstrip()[:-1]
        return plain_label(text) if label in self._separate else label

    def _all(self) -> Counter[str]:
        total = Counter[str]()
        for counts in self._counts.values():
            total.update(counts)
        return total

    def totals(self) -> Counter[str]:
        """Count the examples of each label."""
        totals = Counter[str]()
        for text, count in self._all().items():
            totals[self._label(text)] += count
        return totals

    def meta(self) -> dict[str, Any]:
        """Return the part of the examples' `meta` that has each label's commonest spelling."""
        counts = self._all()
        ranked = sorted(counts, key=lambda text: (counts[text], text))
        commonest = {self._label(text): text for text in ranked}
        # Among whole numbers, a spreadsheet's 1.0 is not how its user spelt 1.
        has_fractions = any(map(_FRACTION.fullmatch, counts))
        return {
            "spellings": {
                label: text
                for label, text in sorted(commonest.items())
                if label != text and (has_fractions or not label.lstrip("-").isdigit())
            }
        }


def _variants(counts: Counter[str]) -> dict[str, Counter[str]]:
    """Group the spellings of each label that has several."""
    grouped = defaultdict[str, Counter[str]](Counter)
    for text, count in counts.items():
        grouped[canonical_label(text)][text] = count
    return {label: texts for label, texts in grouped.items() if len(texts) > 1}
