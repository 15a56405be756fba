"""Describe a pretrained text encoder, and embed texts with it."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stagework.core.errors import StageworkError
from stagework.inputs.text.encoder import TextEncoder, pair_features
from stagework.inputs.text.languages import card_languages, foreign_languages, sample_texts
from stagework.inputs.text.tokens import (
    TOKENIZER,
    EncoderTokenizer,
    Texts,
    encoder_batch,
    read_tokenizer,
    sequence_template,
    sequences,
    windows,
)
from stagework.pretrained.cache import Embeddings
from stagework.pretrained.description import optional_json, sentence_modules
from stagework.pretrained.embedders import Embedder, Progress
from stagework.pretrained.network import LOCAL, loading
from stagework.store.columns import Table

_FEWEST_JOINT_PAIRS = 15_000
_LONGEST_CHECKED = 200  # texts
_BATCH_TOKENS = (1024, 16_384)  # on a CPU, whose caches a larger batch overflows, and elsewhere


def describe(
    name: str, source: Path, folder: Path, network: Any, options: dict[str, Any], examples: Table
) -> dict[str, Any]:
    modules = sentence_modules(name, source)
    pairs = None
    if examples.meta.get("pairs"):
        # A sentence encoder compares two texts well at once. Reading them jointly needs much data.
        starts_apart = "pooling" in modules and len(examples) < _FEWEST_JOINT_PAIRS
        pairs = options["pairs"] or ("apart" if starts_apart else "joint")
    tokens = describe_tokens(name, source, folder, network, options["max_tokens"], pairs == "joint")
    sentence = optional_json(source / "sentence_bert_config.json")
    prompt = _prompt(options.get("prompt"), source)
    description = {
        "pooling": ["cls", "mean"],
        "dense": [],
        "unit_length": False,
        **modules,
        "pairs": pairs,
        **tokens,
        "prompt": prompt,
        "prompt_tokens": len(read_tokenizer(folder).encode(prompt.rstrip(), None, False, False)),
        "lower_case": bool(sentence.get("do_lower_case")),
        "windows": 1,
    }
    has_room = description["max_tokens"] >= len(tokens["template"]) + description["prompt_tokens"]
    if has_room and not pairs and _has_long_texts(examples, EncoderTokenizer(folder, description)):
        description["windows"] = options["max_windows"]
    return description


def describe_tokens(
    name: str, source: Path, folder: Path, network: Any, most: int, is_joint: bool = False
) -> dict[str, Any]:
    """Save the tokenizer in the folder, and describe the sequences that the encoder takes."""
    with loading(name) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **LOCAL)
        tokenizer.save_pretrained(folder)
    # Without any files, transformers makes up a tokenizer that has only the special tokens.
    if not (folder / TOKENIZER).is_file() or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise StageworkError(f"encoder: {name} has no tokenizer. Add its {TOKENIZER}.")
    if len(tokenizer) > network.get_input_embeddings().num_embeddings:
        raise StageworkError(f"encoder: the tokenizer of {name} has more tokens than its model.")

    template = sequence_template(read_tokenizer(folder), 1 + is_joint)
    sentence = optional_json(source / "sentence_bert_config.json")
    limits = [sentence.get("max_seq_length"), tokenizer.model_max_length, _positions(network)]
    own = min(limit for limit in limits if limit)
    if most < len(template):
        raise StageworkError(
            f"tasks.text.chunk.max_tokens must be at least {len(template)} for this encoder."
        )
    return {"template": template, "max_tokens": min(most, own), "is_at_own_limit": own <= most}


def _has_long_texts(examples: Table, tokenizer: EncoderTokenizer) -> bool:
    longest = np.argsort(-examples["text"].lengths, kind="stable")[:_LONGEST_CHECKED]
    return bool(tokenizer.encode(examples.select("text").take(longest))[2].any())


def _prompt(given: str | None, source: Path) -> str:
    """Return what the encoder expects before each text."""
    if given:
        return "" if given == "none" else given
    config = optional_json(source / "config_sentence_transformers.json")
    if name := config.get("default_prompt_name"):
        return str(config.get("prompts", {}).get(name, ""))
    # The E5 models ask for theirs only on their cards.
    card = source / "README.md"
    return "query: " if card.is_file() and b'"query: " prefix' in card.read_bytes() else ""


def _positions(network: Any) -> int | None:
    """Return the longest sequence it takes. RoBERTa's positions start after the padding token."""
    table = getattr(getattr(network, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    positions = getattr(network.config, "max_position_embeddings", None)
    return positions and positions - (0 if padding is None else padding + 1)


def sample_batch(description: dict[str, Any]) -> tuple[dict[str, Tensor], int]:
    """Return the smallest batch that the encoder takes, and its number of tokens."""
    arrays = encoder_batch(description, [[np.zeros(1, np.int64)] * 2])
    tokens = sum(array.size for name, array in arrays.items() if name.startswith("ids"))
    return {name: torch.from_numpy(array) for name, array in arrays.items()}, tokens


class TextEmbedder(Embedder):
    columns = ("text", "text_pair")

    encoder: TextEncoder

    def __init__(self, encoder: TextEncoder, folder: Path, device: torch.device) -> None:
        super().__init__(encoder, folder, device)
        self._inputs = EncoderTokenizer(folder, self.description)

    def rough_units(self, examples: Table) -> np.ndarray:
        most = self.description["max_tokens"] * self.description["windows"]
        return np.sum([(examples[name].lengths // 4).clip(1, most) for name in self.columns], 0)

    def embed(self, block: Table, progress: Progress) -> Embeddings:
        """Encode each distinct sequence once, in batches of similar length."""
        description = self.description
        ids, _, cut = self._inputs.encode(block)
        template, is_apart = description["template"], description["pairs"] == "apart"
        texts: list[list[Texts]]  # each text's sequences
        if description["pairs"] == "joint":
            texts = [[pair] for pair in zip(ids[::2], ids[1::2], strict=True)]
        else:
            texts = [[(window,) for window in windows(description, tokens)] for tokens in ids]
        places: dict[tuple[tuple[int, ...], ...], int] = {}
        place = [
            places.setdefault(tuple(map(tuple, sequence)), len(places))
            for sequence in chain.from_iterable(texts)
        ]
        special, distinct = sum(token >= 0 for token, _ in template), list(places)
        sizes = np.array([max(special + sum(map(len, sequence)), 1) for sequence in distinct])
        lengths = _padded_lengths(sizes, description["max_tokens"])

        def prepare(rows: np.ndarray) -> dict[str, np.ndarray]:
            return sequences(template, [distinct[row] for row in rows], 0, lengths[rows[0]])

        groups = _by_shape(sizes, lengths, _BATCH_TOKENS[self.is_accelerated])
        counts = np.array(list(map(len, texts)))
        starts = counts.cumsum() - counts
        vectors = self.in_batches(prepare, self.encoder.embed_sequences, groups, progress)[place]
        if description["windows"] > 1:
            means = np.add.reduceat(vectors.numpy(), starts) / counts[:, None].astype(np.float32)
            vectors = self.encoder.finished(torch.from_numpy(means))
        return {
            "embedding": (
                pair_features(vectors[::2], vectors[1::2]) if is_apart else vectors
            ).numpy(),
            "units": np.add.reduceat(sizes[place], starts).reshape(len(block), -1).sum(1),
            "cut": cut,
        }

    def first_notes(self, examples: Table) -> list[str]:
        texts = sample_texts(examples)
        known, cause = card_languages(self.folder), None
        if known and (foreign := foreign_languages(texts, known)):
            cause = f"they look like {foreign}"
        elif (share := _unknown_share(texts, self.folder)) > 0.05:
            cause = f"{share:.0%} of their tokens are unknown to it"
        advice = "An encoder for their language, or a multilingual one, should do better."
        start = "The texts do not look like a language that the encoder knows"
        said = [f"{start}: {cause}. {advice}"] if cause else []
        if prompt := self.description["prompt"]:
            said.append(f"Each text gets the encoder's prompt, {prompt!r} (chunk.prompt).")
        if self.description["windows"] > 1:
            said.append(
                f"Long texts are read in windows of {self.description['max_tokens']} tokens."
            )
        if pairs := self.description["pairs"]:
            how = "apart" if pairs == "apart" else "as one sequence"
            said.append(f"The texts of a pair are encoded {how} (tasks.text.chunk.pairs: {pairs}).")
        return said

    def last_notes(self, examples: int, cut: int) -> list[str]:
        sides = 2 if self.description["pairs"] else 1
        if not cut:
            return []
        size, count = self.description["max_tokens"], self.description["windows"]
        if count > 1:
            limit = f"{count} windows of {size} tokens (tasks.text.chunk.max_windows)"
        elif self.description["is_at_own_limit"]:
            limit = f"{size} tokens (the encoder's own limit)"
        else:
            limit = f"{size} tokens (tasks.text.chunk.max_tokens)"
        return [f"{cut:,} of {sides * examples:,} texts were cut short, to fit {limit}."]


def _padded_lengths(sizes: np.ndarray, limit: int) -> np.ndarray:
    """Round up to one of eight lengths in each doubling."""
    steps = 1 << (np.log2(sizes).astype(int) - 3).clip(0)
    return np.asarray(np.minimum(-(-sizes // steps) * steps, limit))


def _by_shape(
    sizes: np.ndarray, lengths: np.ndarray, budget: int
) -> Iterator[tuple[np.ndarray, int]]:
    """Yield the rows of each length with their batch size, longest first.

    Rows without padding are kept apart, since a batch of only those takes another kernel.
    """
    kinds = 2 * lengths + (sizes == lengths)
    for kind in np.unique(kinds)[::-1].tolist():
        yield np.flatnonzero(kinds == kind), 1 << (budget // (kind // 2) // 2).bit_length()


def _unknown_share(texts: list[str], folder: Path) -> float:
    tokenizer = read_tokenizer(folder)
    unknown = {tokenizer.token_to_id(token) for token in ("[UNK]", "<unk>")}
    ids = [
        token
        for encoding in tokenizer.encode_batch_fast(texts, False, False)
        for token in encoding.ids
    ]
    return sum(token in unknown for token in ids) / max(len(ids), 1)


EMBEDDER = TextEmbedder
