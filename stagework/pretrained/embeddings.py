"""Read the embeddings that `embed` cached."""

from pathlib import Path

from stagework.core import paths
from stagework.pretrained.description import optional_json
from stagework.store.columns import Table
from stagework.store.hdf5 import read_table
from stagework.store.input_keys import by_input, prefixed


def embeddings_file(key: str) -> Path:
    return paths.EMBEDDED / key / paths.EMBEDDINGS.name


def cached_embeddings() -> dict[str, Table]:
    """Return the embeddings of each input that has an encoder."""
    locks = by_input(optional_json(paths.ENCODER_LOCK))
    return {key: read_table(embeddings_file(key)) for key in locks if "input" in locks[key]}


def with_embeddings(examples: Table) -> Table:
    """Add the columns `embedding` and `units` of each input that has an encoder."""
    columns = dict(examples.columns)
    for key, table in cached_embeddings().items():
        columns |= prefixed(key, table.columns)
    return Table(columns, examples.meta)
