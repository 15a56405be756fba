"""Embedding one block of examples, for each kind of input."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.files import write_atomically
from stagework.devices.precision import without_tf32
from stagework.devices.thread_pool import map_on_threads
from stagework.inputs.image.resizing import encoder_pixels
from stagework.inputs.text.languages import SAMPLE_TEXTS, card_languages, foreign_languages
from stagework.inputs.text.tokens import TextInputs, read_tokenizer, sequences
from stagework.pretrained.encoder import pair_features
from stagework.store.batching import batches_in_order
from stagework.store.columns import Table

Columns = dict[str, np.ndarray]  # `embedding`, and `units`: the example's tokens, or 1 for an image
Progress = Callable[[float], None]  # is told the share of the block that is done

# On a CPU, whose caches larger batches overflow, and on an accelerator.
_BATCH_TOKENS, _BATCH_IMAGES = (1024, 16_384), (2, 64)
_MOST_BATCHES_AT_ONCE = 16  # so that a block has several for each thread


class Embedder(ABC):
    columns: tuple[str, ...]  # of the examples

    def __init__(self, encoder: Any, device: torch.device) -> None:
        self.encoder, self.device, self.description = encoder, device, encoder.description
        self.is_accelerated = device.type != "cpu"

    def in_batches(
        self, embed: Callable[[np.ndarray], Tensor], batches: list[np.ndarray], progress: Progress
    ) -> Tensor:
        """On a CPU each thread takes whole batches, so preparing them overlaps with the encoder."""
        threads = 1 if self.is_accelerated else torch.get_num_threads()
        workers = max(n for n in range(1, _MOST_BATCHES_AT_ONCE + 1) if not threads % n)
        parts = []
        for part in map_on_threads(torch.inference_mode()(embed), batches, workers):
            parts.append(part.cpu())
            progress(len(parts) / len(batches))
        return torch.cat(parts)

    def send(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    @torch.inference_mode()
    @without_tf32()
    def write_block(self, path: Path, examples: Table, block: range, progress: Progress) -> None:
        inputs, rows = examples.select(*self.columns), np.array(block)
        columns = self.embed(inputs.take(rows), progress)
        inputs.release()
        if len(bad := rows[~np.isfinite(columns["embedding"]).all(1)]):
            raise StageworkError(
                f"the encoder gives numbers that are not finite for {examples['id'][bad[0]]}. "
                "Its weights may be damaged."
            )
        write_atomically(path, safetensors.numpy.save(columns))

    @abstractmethod
    def usual_units(self, examples: Table) -> float:
        """Roughly how many tokens or images an example has."""

    @abstractmethod
    def embed(self, block: Table, progress: Progress) -> Columns: ...

    @abstractmethod
    def first_notes(self, examples: Table) -> list[str]:
        """What the user should know before waiting for the embeddings."""

    def last_notes(self, examples: int, cut: int) -> list[str]:
        """What the user should know of the finished embeddings."""
        return []


class TextEmbedder(Embedder):
    columns = ("text", "text_pair")

    def __init__(self, encoder: Any, device: torch.device) -> None:
        super().__init__(encoder, device)
        self._inputs = TextInputs(paths.ENCODER, self.description)

    def usual_units(self, examples: Table) -> float:
        tokens = (examples[name].lengths // 4 for name in self.columns)
        return float(sum(own.clip(1, self.description["max_tokens"]).mean() for own in tokens))

    def embed(self, block: Table, progress: Progress) -> Columns:
        """Each distinct sequence is encoded once, in batches of like length."""
        ids, lengths, cut = self._inputs.encode(block)
        template, is_apart = self.description["template"], self.description["pairs"] == "apart"
        texts_in_one = 1 if is_apart else lengths.shape[1]
        places: dict[tuple[tuple[int, ...], ...], int] = {}
        place = [
            places.setdefault(tuple(map(tuple, ids[first : first + texts_in_one])), len(places))
            for first in range(0, len(ids), texts_in_one)
        ]
        special, distinct = sum(token >= 0 for token, _ in template), list(places)
        sizes = np.array([special + sum(map(len, texts)) for texts in distinct])

        def embed(rows: np.ndarray) -> Any:
            arrays = sequences(template, [distinct[row] for row in rows], 0)
            return self.encoder.embed_sequences({name: self.send(arrays[name]) for name in arrays})

        order = list(_by_token_budget(sizes, _BATCH_TOKENS[self.is_accelerated]))
        vectors = self.in_batches(embed, order, progress)[np.argsort(np.concatenate(order))[place]]
        return {
            "embedding": (
                pair_features(vectors[::2], vectors[1::2]) if is_apart else vectors
            ).numpy(),
            "units": sizes[place].reshape(len(block), -1).sum(1),
            "cut": cut,
        }

    def first_notes(self, examples: Table) -> list[str]:
        rows = np.unique(np.linspace(0, len(examples) - 1, SAMPLE_TEXTS).astype(int))
        texts = [examples["text"][row][:1000] for row in rows]
        known, cause = card_languages(paths.ENCODER), None
        if known and (foreign := foreign_languages(texts, known)):
            cause = f"they look like {foreign}"
        elif (share := _unknown_share(texts)) > 0.05:
            cause = f"{share:.0%} of their tokens are unknown to it"
        advice = "An encoder for their language, or a multilingual one, should do better."
        start = "The texts do not look like a language that the encoder knows"
        said = [f"{start}: {cause}. {advice}"] if cause else []
        if pairs := self.description["pairs"]:
            how = "apart" if pairs == "apart" else "as one sequence"
            said.append(f"The texts of a pair are encoded {how} (tasks.text.chunk.pairs: {pairs}).")
        return said

    def last_notes(self, examples: int, cut: int) -> list[str]:
        sides = 2 if self.description["pairs"] else 1
        if not cut:
            return []
        limit = (
            "the encoder's own limit"
            if self.description["is_at_own_limit"]
            else "tasks.text.chunk.max_tokens"
        )
        return [
            f"{cut:,} of {sides * examples:,} texts were cut short, to fit "
            f"{self.description['max_tokens']} tokens ({limit})."
        ]


def _by_token_budget(sizes: np.ndarray, budget: int) -> Iterator[np.ndarray]:
    """The longest come first, so that a lack of memory shows at once."""
    order = np.argsort(-sizes, kind="stable")
    while len(order):
        rows, order = np.split(order, [max(budget // max(sizes[order[0]], 1), 1)])
        yield rows


def _unknown_share(texts: list[str]) -> float:
    tokenizer = read_tokenizer(paths.ENCODER)
    unknown = {tokenizer.token_to_id(token) for token in ("[UNK]", "<unk>")}
    ids = [
        token for found in tokenizer.encode_batch_fast(texts, False, False) for token in found.ids
    ]
    return sum(token in unknown for token in ids) / max(len(ids), 1)


class ImageEmbedder(Embedder):
    columns = ("pixels", "shape")

    def usual_units(self, examples: Table) -> float:
        return 1

    def embed(self, block: Table, progress: Progress) -> Columns:
        def embed(rows: np.ndarray) -> Any:
            pixels = encoder_pixels(block.take(rows), self.description["preprocessing"])
            return self.encoder({"images": self.send(pixels).permute(0, 3, 1, 2) / 255})[0]

        order = batches_in_order(np.arange(len(block)), None, _BATCH_IMAGES[self.is_accelerated])
        vectors = self.in_batches(embed, order, progress)
        return {"embedding": vectors.numpy(), "units": np.ones(len(block), np.int64)}

    def first_notes(self, examples: Table) -> list[str]:
        own, (height, width) = (
            self.description["own_size"],
            self.description["preprocessing"]["shape"],
        )
        if max(height, width) == own:
            return []
        return [
            f"The encoder sees {width} x {height} pixels, where its own size is {own} "
            "(tasks.images.normalise.size)."
        ]


EMBEDDERS: dict[str, type[Embedder]] = {"text": TextEmbedder, "image": ImageEmbedder}
