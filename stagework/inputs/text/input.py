"""A text or a pair of texts, as an encoder's tokens or as rows of a table of word vectors."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from stagework.config.encoder import MULTILINGUAL_ENCODER
from stagework.core.errors import StageworkError
from stagework.core.log import say
from stagework.inputs.input import Arrays, Columns, Input, InputState
from stagework.inputs.text.settings import TextOptions
from stagework.inputs.text.terms import HASHES, TermWeights, padded_terms
from stagework.inputs.text.tokens import EncoderTokenizer, encoder_batch
from stagework.inputs.text.vocabulary import Vocabulary
from stagework.store.batching import BatchRng, HostChunks
from stagework.store.columns import Ragged, Table, ranges

_LANGUAGE_SAMPLE = 200
_SAMPLE_WORDS = "the a is not was it good bad my card when why 12 ? , café 雨"


class TextState(InputState):
    pairs: bool
    columns: list[str] = []  # as the training table named them, with any second text's last
    documents: bool = False  # whether each text had a file of its own
    learnt: bool = False  # whether the vectors start at random
    words: list[str] = []
    vectors: str | None = None  # the pinned Hugging Face model that gave them
    tokenizer: str | None = None  # that model's, as JSON


class TextInput(Input[TextState, TextOptions]):
    state_type = TextState
    options_type = TextOptions
    symmetric_labels: Sequence[int] = ()  # training may swap a pair that has one of these
    _cut_texts = 0  # since the last note

    @property
    def text_columns(self) -> list[str]:
        return ["text", "text_pair"] if self.state.pairs else ["text"]

    @property
    def has_terms(self) -> bool:
        return HASHES in self.arrays

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.state.words, self.state.tokenizer)

    @cached_property
    def _tokenizer(self) -> EncoderTokenizer:
        return EncoderTokenizer(self.encoder_folder, self.state.encoder)

    @cached_property
    def terms(self) -> TermWeights:
        return TermWeights(self.arrays)

    def term_matrix(self, table: Table, rows: np.ndarray) -> Any:
        return self.terms.matrix([table[name].take(rows) for name in self.text_columns])

    def read(self, cells: Sequence[str], spelling: Mapping[str, Any]) -> Columns:
        return {"text": list(cells), "text_pair": [""] * len(cells)}

    def fit_state(self, examples: Table, train: np.ndarray) -> tuple[TextState, Arrays]:
        from stagework.inputs.text.fitting import fit_vectors

        pairs = examples.meta.get("pairs", False)
        more = {key: examples.meta[key] for key in examples.meta.keys() & {"documents", "columns"}}
        if "embedding" not in examples:
            fields, arrays = fit_vectors(examples, train, self.options)
            return TextState(pairs=pairs, **fields, **more), arrays
        if self.options.vectors not in (None, "none"):
            say("normalise.vectors is not used, since the model is built on the encoder.")
        return TextState(pairs=pairs, **more), {}

    def transform(self, block: Table) -> Columns:
        if self.state.encoder:
            ids, lengths, _ = self._tokenizer.encode(block)
            tokens = np.fromiter(chain.from_iterable(ids), np.int32)
        else:
            sides, limit = (block[name] for name in self.text_columns), self.options.max_tokens
            words = self.vocabulary.encode(chain.from_iterable(zip(*sides, strict=True)))
            self._cut_texts += int((words.lengths > limit).sum())
            lengths = np.minimum(words.lengths, limit).astype(np.int32).reshape(len(block), -1)
            tokens = words.values[ranges(words.lengths) < limit]
        texts = {name: block[name] for name in self.text_columns if self.has_terms}
        return {"tokens": Ragged.from_lengths(tokens, lengths.sum(1)), "lengths": lengths, **texts}

    def collate(self, chunks: HostChunks, rows: np.ndarray, rng: BatchRng | None) -> Columns:
        return self.collate_tokens(chunks, rows, rng) | self.collate_beside_embedding(chunks, rows)

    def collate_beside_embedding(self, chunks: HostChunks, rows: np.ndarray) -> Arrays:
        return padded_terms(self.term_matrix(chunks.table, rows)) if self.has_terms else {}

    def collate_tokens(self, chunks: HostChunks, rows: np.ndarray, rng: BatchRng | None) -> Arrays:
        """Return padded `ids0` and `mask0`, and for a pair's second text `ids1` and `mask1`."""
        table = chunks.table
        lengths = table["lengths"][rows].astype(np.int64)
        starts = table["tokens"].offsets[rows, None] + lengths.cumsum(1) - lengths
        if rng and self.symmetric_labels:
            is_symmetric = np.isin(table["label"][rows], self.symmetric_labels)
            swap = is_symmetric & (rng.uniform("swap") < 0.5)
            starts[swap], lengths[swap] = starts[swap, ::-1], lengths[swap, ::-1]
        sizes = lengths.T.ravel()
        ids = chunks.read("tokens", np.repeat(starts.T.ravel(), sizes) + ranges(sizes))
        if self.state.encoder:
            texts = np.split(ids, sizes.cumsum()[:-1])
            examples = [texts[row :: len(rows)] for row in range(len(rows))]
            return encoder_batch(self.state.encoder, examples)
        arrays: Arrays = {}
        for side, tokens in enumerate(np.split(ids, lengths.sum(0)[:-1])):
            mask = np.arange(lengths[:, side].max()) < lengths[:, side, None]
            padded = np.zeros(mask.shape, np.int64)
            padded[mask] = tokens
            arrays |= {f"ids{side}": padded, f"mask{side}": mask}
        return arrays

    def lengths(self, table: Table) -> np.ndarray:
        if self.state.encoder and self.state.encoder["pairs"] != "apart":
            return np.asarray(table["lengths"].sum(1))
        # Rows sort by the first text's rough length, and then by the second's.
        first, last = table["lengths"][:, 0].astype(np.int64), table["lengths"][:, -1]
        return np.asarray(first // 3 << 32 | last)

    def check_new(self, examples: Table) -> None:
        are_pairs = examples.meta.get("pairs", False)
        if are_pairs and not self.state.pairs:
            raise StageworkError(
                "the model takes single texts, and these are pairs. To score the first of each, "
                "use -S text_pair=none."
            )
        if self.state.pairs and not are_pairs:
            raise StageworkError(
                "the model takes pairs of texts. Name the second's column with -S text_pair=NAME."
            )

    def traits(self, examples: Table) -> Arrays:
        from stagework.inputs.text.languages import languages_of, sample_texts

        lengths = [list(map(len, examples[name])) for name in self.text_columns]
        languages = languages_of(sample_texts(examples, _LANGUAGE_SAMPLE))
        return {"length": np.sum(lengths, 0, float), "language": np.array(languages)}

    def notes(self) -> list[str]:
        count, self._cut_texts = self._cut_texts, 0
        limit = f"{self.options.max_tokens} tokens (tasks.text.chunk.max_tokens)"
        return [f"{count:,} texts cut to {limit}"] if count else []

    def synthetic_examples(self, rng: np.random.Generator) -> Columns:
        words = [*self.state.words[:2000], *_SAMPLE_WORDS.split()]

        def text(length: int) -> str:
            return " ".join(words[place] for place in rng.integers(len(words), size=length))

        lengths = {"text": [9, 14, 1, 40, 600, 2, 5], "text_pair": [4, 23, 1, 3, 500, 70, 6]}
        return {name: list(map(text, counts)) for name, counts in lengths.items()}

    def choose_encoder(self, default: str, examples: Table) -> str:
        from stagework.inputs.text.languages import is_foreign

        return MULTILINGUAL_ENCODER if is_foreign(examples) else default

    def encoder_options(self) -> dict[str, Any]:
        return self.options.model_dump(include={"max_tokens", "max_windows", "pairs", "prompt"})


INPUT = TextInput
