"""A text as its words, each with its place, its hashes and an encoder's tokens."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

import numpy as np

from stagework.inputs.input import Arrays, Columns, Input, InputState
from stagework.inputs.text.settings import Chunk
from stagework.inputs.text.tokens import read_tokenizer, sequences
from stagework.inputs.words.words import (
    most_tokens_of_a_word,
    windows,
    word_hashes,
    word_places,
    words_at,
)
from stagework.pretrained.description import encoder_facts, prepared_encoder
from stagework.store.batching import BatchRng, HostChunks
from stagework.store.columns import Table, each

_MULTILINGUAL_ENCODER = "FacebookAI/xlm-roberta-base"
_SAMPLE_WORDS = "Ada met the Mayor of Oslo on 12 May , isn't it ? café 雨 🙂"
_MOST_COUNTED = 2000  # texts, from which the size of the training split is estimated


class WordsState(InputState):
    rows: int = 0  # windows in the training split
    tokens: int = 0


class WordsInput(Input[WordsState, Chunk]):
    state_type = WordsState
    options_type = Chunk

    @property
    def text_columns(self) -> list[str]:
        return ["text"]

    @cached_property
    def _room(self) -> int:
        """How many tokens of a window can be the text's."""
        if not (encoder := self.state.encoder):
            return self.options.max_tokens
        return encoder["max_tokens"] - sum(token >= 0 for token, _ in encoder["template"])

    @cached_property
    def _tokens(self) -> Callable[[str], list[int]]:
        """Tokenise one word, so that every word starts a token."""
        if not self.state.encoder:
            return lambda word: [0]
        tokenizer, most = read_tokenizer(self.encoder_folder), most_tokens_of_a_word(self._room)

        @lru_cache(1 << 17)
        def tokens(word: str) -> list[int]:
            return tokenizer.encode(word[:200], add_special_tokens=False).ids[:most] or [0]

        return tokens

    def fit_state(self, examples: Table, train: np.ndarray) -> tuple[WordsState, Arrays]:
        encoder = prepared_encoder(self.encoder_folder)
        self.state = WordsState(encoder=encoder)
        sample = train[:: -(-len(train) // _MOST_COUNTED)]
        rows = self.transform(Table({"text": list(each(examples, sample, "text"))}))["tokens"]
        sizes = len(rows), sum(map(len, rows))
        count, tokens = (round(size * len(train) / len(sample)) for size in sizes)
        return WordsState(rows=count, tokens=tokens, **encoder_facts(encoder, count, tokens)), {}

    def transform(self, block: Table) -> Columns:
        """Return a row for each window. `core` has the characters at which its spans may start."""
        columns = defaultdict[str, list[Any]](list)
        for example, text in enumerate(block["text"]):
            words = words_at(text, places := word_places(text))
            is_spaced = np.append(True, places[1:, 0] > places[:-1, 1]).tolist()
            tokens = [self._tokens(" " * gap + w) for gap, w in zip(is_spaced, words, strict=True)]
            sizes = np.array(list(map(len, tokens)))
            bounds = [0, *places[1:, 0].tolist(), len(text)]
            for own, core in windows(sizes, self._room):
                columns["example"].append(example)
                columns["places"].append(places[own])
                columns["core"].append([bounds[core.start], bounds[core.stop]])
                columns["hashes"].append(np.array(list(map(word_hashes, words[own])), np.int32))
                columns["tokens"].append(np.fromiter(chain.from_iterable(tokens[own]), np.int32))
                columns["starts"].append((sizes[own].cumsum() - sizes[own]).astype(np.int32))
        return columns | {name: np.array(columns[name]) for name in ("example", "core")}

    def collate(self, chunks: HostChunks, rows: np.ndarray, rng: BatchRng | None) -> Columns:
        index, is_word = chunks.table["hashes"].grid(rows)
        arrays = {"hashes": chunks.read("hashes", index).astype(np.int64), "words": is_word}
        if not (encoder := self.state.encoder):
            return arrays
        template = encoder["template"]
        tokens = sequences(template, [[chunks.table["tokens"][row]] for row in rows], 0)
        del tokens["second0"]
        first = [token for token, _ in template].index(-1)
        return arrays | tokens | {"starts": chunks.read("starts", index).astype(np.int64) + first}

    def lengths(self, table: Table) -> np.ndarray:
        return table["tokens"].lengths

    def traits(self, examples: Table) -> Arrays:
        return {"length": np.array(list(map(len, examples["text"])), float)}

    def synthetic_examples(self, rng: np.random.Generator) -> Columns:
        words = _SAMPLE_WORDS.split()
        return {"text": [" ".join(rng.choice(words, count)) for count in (9, 14, 1, 40, 600, 2)]}

    def choose_encoder(self, default: str, examples: Table) -> str:
        from stagework.inputs.text.languages import is_foreign

        return _MULTILINGUAL_ENCODER if is_foreign(examples) else default

    def encoder_options(self) -> dict[str, Any]:
        return {"max_tokens": self.options.max_tokens}


INPUT = WordsInput
