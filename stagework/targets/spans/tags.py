"""Turn spans into a tag for each word, and the words' probabilities back into spans.

Tag 0 is outside any span. A span of the kind k begins with 2k + 1, and goes on with 2k + 2.
"""

import numpy as np

UNKNOWN_TAG = -1


def tags_of(spans: np.ndarray, places: np.ndarray, kinds: int) -> np.ndarray:
    """Tag the words that each span touches. Of overlapping spans, the longest is kept."""
    tags = np.zeros(len(places), np.int16)
    for start, end, kind in spans[np.argsort(spans[:, 0] - spans[:, 1], kind="stable")].tolist():
        first, last = (
            np.searchsorted(places[:, 1], start, "right"),
            np.searchsorted(places[:, 0], end),
        )
        if first < last and not tags[first:last].any():
            tags[first:last] = 2 * kind + 2 if kind < kinds else UNKNOWN_TAG
            began_earlier = not first and start < places[0, 0]
            tags[first] -= kind < kinds and not began_earlier
    return tags


def likeliest_tags(probabilities: np.ndarray, may_go_on: bool) -> np.ndarray:
    """Find the likeliest valid sequence (Viterbi). `probabilities` are shaped (words, tags).

    With `may_go_on`, the first word may be inside a span that began before it.
    """
    tags = probabilities.argmax(1)
    before = np.append(tags[0] if may_go_on else 0, tags[:-1])
    if not ((tags > 0) & (tags % 2 == 0) & (before != tags) & (before != tags - 1)).any():
        return tags
    scores = np.log(probabilities.clip(1e-30), dtype=np.float64)
    inside = np.arange(2, scores.shape[1], 2)
    scores[0, inside] -= 0 if may_go_on else np.inf
    sources = np.zeros(scores.shape, np.int64)
    for word, earlier in enumerate(scores[:-1], 1):
        sources[word] = earlier.argmax()
        sources[word, inside] = inside - (earlier[inside - 1] > earlier[inside])
        scores[word] += earlier[sources[word]]
    tags[-1] = scores[-1].argmax()
    for word in range(len(tags) - 1, 0, -1):
        tags[word - 1] = sources[word, tags[word]]
    return tags


def spans_of(tags: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return the start, end and kind of each span that begins among these words."""
    firsts = np.flatnonzero((tags > 0) & (tags % 2 == 1))
    breaks = np.append(np.flatnonzero((tags <= 0) | (tags % 2 == 1)), len(tags))
    lasts = breaks[np.searchsorted(breaks, firsts, "right")] - 1
    return np.stack([places[firsts, 0], places[lasts, 1], tags[firsts] // 2], 1).astype(np.int32)
