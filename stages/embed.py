"""Get the encoder, and compute its frozen embedding of every example, whatever the split."""

from stagework.core import paths
from stagework.core.files import read_json, write_json
from stagework.pretrained.description import DESCRIPTION
from stagework.project.stage_inputs import StageInputs
from stagework.store.columns import Table
from stagework.store.hdf5 import write_table


def run(inputs: StageInputs) -> None:
    if "input" in (lock := read_json(paths.ENCODER_LOCK)):  # an unused encoder has none
        from stagework.pretrained.embed import embed_examples  # which imports torch

        embed_examples(lock, inputs.files(), inputs.check_unchanged)
    else:
        write_json(paths.ENCODER / DESCRIPTION, {})
        write_table(paths.EMBEDDINGS, Table({}))
