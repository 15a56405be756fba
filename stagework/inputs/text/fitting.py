"""Build a text input's table of word vectors from the training split."""

from collections import Counter
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from stagework.core import paths
from stagework.core.errors import StageworkError, choices, listing
from stagework.core.log import say
from stagework.core.tracking import tracked_path
from stagework.inputs.text.hub_vectors import read_hub_model
from stagework.inputs.text.settings import Normalise
from stagework.inputs.text.vectors import read_vectors
from stagework.inputs.text.vocabulary import (
    STRETCHES_KEPT,
    UNKNOWN_ROWS,
    Vocabulary,
    WordIds,
    tokenise,
)
from stagework.pretrained.description import optional_json
from stagework.sources.downloads import Download
from stagework.store.columns import Table

_KEY = "tasks.text.normalise.vectors"
NAMED_VECTORS = {
    "glove.6B": (
        Download(
            "https://nlp.stanford.edu/data/glove.6B.zip",
            "sha256:617afb2fe6cbd085c235baf7a465b96f4112bd7f7ccb2b2cbd649fed9cbcf2fb",
        ),
        "glove.6B.300d.txt",
    ),
    "glove.840B": (
        Download(
            "https://nlp.stanford.edu/data/glove.840B.300d.zip",
            "sha256:c06db255e65095393609f19a4cfca20bf3a71e20cc53e892aafa490347e3849f",
        ),
        None,
    ),
}


def fit_vectors(
    examples: Table, train: np.ndarray, settings: Normalise
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the state's fields, and the arrays `vectors` and `trained` (the rows in use)."""
    settings = _as_locked(settings)
    fields: dict[str, Any] = {"learnt": settings.vectors == "none"}
    if settings.vectors and settings.vectors.startswith("hf:"):
        tokenizer, vectors = read_hub_model(settings.vectors.removeprefix("hf:"))
        fields |= {"vectors": settings.vectors, "tokenizer": tokenizer}
        trained = _trained_tokens(Vocabulary([], tokenizer), examples, train)
        vectors = normalise_vectors(vectors, trained, settings)
    else:
        fields["words"], vectors, trained = _word_vectors(examples, train, settings)
    return fields, {"vectors": vectors, "trained": trained}


def _word_vectors(
    examples: Table, train: np.ndarray, settings: Normalise
) -> tuple[list[str], np.ndarray, np.ndarray]:
    counts = _count_words(examples, train)
    if settings.vectors == "none":
        lower: Counter[str] = Counter()
        for word, count in counts.items():
            lower[word.lower()] += count
        words = sorted(word for word, count in lower.items() if count >= settings.min_count)
        vectors = _random_unit_vectors(len(words), settings.dimensions, seed=1)
    else:
        path, member = _locate(settings)
        # A held-out word gets no vector that it would not have in a new text.
        wanted = {*counts, *(word.lower() for word in counts)}
        words, vectors = read_vectors(path, wanted, settings.keep_common, member)

    ids = WordIds(words)
    _report_coverage(counts, ids, settings)
    trained = np.unique([ids[word] for word in counts if ids[word] < ids.known])
    if settings.vectors != "none":
        vectors = normalise_vectors(vectors, trained, settings)
    usual_length = np.linalg.norm(vectors[trained], axis=1).mean()
    unknown = usual_length * _random_unit_vectors(UNKNOWN_ROWS, vectors.shape[1], seed=0)
    trained = np.concatenate([trained, len(words) + np.arange(UNKNOWN_ROWS)])
    return words, np.concatenate([vectors, unknown]), trained


def normalise_vectors(
    vectors: np.ndarray, fitted_on: np.ndarray, settings: Normalise
) -> np.ndarray:
    """Normalise by the statistics of the rows `fitted_on`. A zero vector stays zero."""
    if settings.method == "none":
        return vectors
    is_zero = np.count_nonzero(vectors, axis=1) == 0
    adjust = _fit_adjustment(vectors, fitted_on[~is_zero[fitted_on]], settings)
    normalised = np.zeros(vectors.shape, np.float32)
    for rows in np.array_split(np.flatnonzero(~is_zero), len(vectors) // 4096 + 1):
        normalised[rows] = adjust(vectors[rows].astype(np.float64))
    return normalised


def _fit_adjustment(
    vectors: np.ndarray, rows: np.ndarray, settings: Normalise
) -> Callable[[np.ndarray], np.ndarray]:
    if settings.method == "unit":
        return lambda values: values / np.linalg.norm(values, axis=1, keepdims=True)
    width, blocks = vectors.shape[1], np.array_split(rows, len(rows) // 4096 + 1)
    mean = sum(vectors[block].sum(0, np.float64) for block in blocks) / len(rows)
    covariance = np.zeros((width, width))
    for block in blocks:
        centred = vectors[block] - mean
        covariance += centred.T @ centred / len(rows)
    if settings.method == "standardise":
        deviation = np.sqrt(covariance.diagonal())
        return lambda values: (values - mean) / np.where(deviation > 0, deviation, 1)
    if settings.components >= min(len(rows), width):
        raise StageworkError(
            "tasks.text.normalise.components must be below "
            f"{min(len(rows), width)} for these vectors."
        )
    top = np.linalg.eigh(covariance).eigenvectors[:, width - settings.components :]
    return lambda values: values - mean - (values - mean) @ top @ top.T


def _as_locked(settings: Normalise) -> Normalise:
    """Apply the lock: pin `hf:` vectors, or drop the vectors if the model reads no words."""
    lock = optional_json(paths.ENCODER_LOCK)
    if not lock.get("needs_vectors", True):
        return settings.model_copy(update={"vectors": "none", "min_count": 1, "dimensions": 1})
    pinned = lock.get("vectors", {}).get(settings.vectors, settings.vectors)
    return settings.model_copy(update={"vectors": pinned})


def _locate(settings: Normalise) -> tuple[Path, str | None]:
    if settings.vectors is None and (toy := paths.TOY / "vectors.vec").exists():
        return toy, None
    name = settings.vectors or "glove.6B"
    if name in NAMED_VECTORS:
        download, member = NAMED_VECTORS[name]
        try:
            return download.fetch(), settings.member or member
        except StageworkError as error:
            raise StageworkError(f"{error} Or set {_KEY} to none, to learn the vectors.") from None
    if "/" not in name and not Path(name).exists():
        raise StageworkError(
            f"{_KEY}: there are no vectors named '{name}'. "
            f"{choices(name, [*NAMED_VECTORS, 'none'])} "
            f"Or give hf:<model>, or a path under {paths.RAW}/."
        )
    return tracked_path(name, _KEY), settings.member


def _count_words(examples: Table, rows: np.ndarray) -> Counter[str]:
    counts: Counter[str] = Counter()
    stretches: Counter[str] = Counter()
    for some, block in examples.select("text", "text_pair").blocks(rows, 1 << 19):
        stretches.update(" ".join(chain(block["text"], block["text_pair"])).split())
        if len(stretches) > STRETCHES_KEPT or some[-1] == rows[-1]:
            for stretch, count in stretches.items():
                for word in tokenise(stretch):
                    counts[word] += count
            stretches.clear()
    return counts


def _trained_tokens(vocabulary: Vocabulary, examples: Table, train: np.ndarray) -> np.ndarray:
    counts: Counter[int] = Counter()
    missing: Counter[str] = Counter()
    for _, block in examples.select("text", "text_pair").blocks(train):
        texts = [text for text in chain(block["text"], block["text_pair"]) if text]
        for text, ids in zip(texts, vocabulary.encode(texts), strict=True):
            counts.update(ids.tolist())
            if vocabulary.unknown_id in ids:
                missing.update(
                    word
                    for word in tokenise(text)
                    if vocabulary.unknown_id in vocabulary.encode([word])[0]
                )
    _say_coverage(1 - counts[vocabulary.unknown_id] / counts.total(), missing)
    return np.array(sorted(counts))


def _report_coverage(counts: Counter[str], ids: WordIds, settings: Normalise) -> None:
    missing = Counter({word: count for word, count in counts.items() if ids[word] >= ids.known})
    if len(missing) == len(counts):
        fix = (
            "Lower min_count."
            if settings.vectors == "none"
            else "Give vectors of its language, or none."
        )
        raise StageworkError(f"{_KEY}: no word of the training split has a vector. {fix}")
    _say_coverage(1 - missing.total() / counts.total(), missing)


def _say_coverage(share: float, missing: Counter[str]) -> None:
    say(f"The vectors cover {share:.2%} of the training tokens.")
    if missing:
        say(
            "Commonest without one: "
            + listing(f"{word} ({count})" for word, count in missing.most_common(8))
        )


def _random_unit_vectors(count: int, width: int, seed: int) -> np.ndarray:
    vectors = np.random.default_rng(seed).standard_normal((count, width), np.float32)
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
