"""Get the encoder, and compute its frozen embedding of every example, whatever the split."""

from stagework.core import paths
from stagework.core.files import read_json, write_json
from stagework.pretrained.description import DESCRIPTION
from stagework.project.stage_inputs import StageInputs
from stagework.store.columns import Table
from stagework.store.hdf5 import write_table
from stagework.store.input_keys import by_input


def run(inputs: StageInputs) -> None:
    locks = by_input(read_json(paths.ENCODER_LOCK))
    # The lock of an encoder that is pinned but not used names no input.
    if used := {key: lock for key, lock in locks.items() if "input" in lock}:
        from stagework.pretrained.embed import embed_examples  # which imports torch

        libraries = [path for path in inputs.files() if path.parent == paths.STAGE_LOCKS]
        # Read raw, since parsing the training settings would tie the embeddings to their code.
        keys = "tasks.${task}.train.gpu_memory", "train.gpu_memory"
        gpu_memory = next(filter(None, map(inputs.value, keys)), 1.0)
        embed_examples(used, [*inputs.code, *libraries], gpu_memory, inputs.check_unchanged)
    else:
        write_json(paths.ENCODER / DESCRIPTION, {})
        write_table(paths.EMBEDDINGS, Table({}))
