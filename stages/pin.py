"""Pin the encoder to a revision, in a file that only changes when its embeddings would."""

from stagework.pretrained.lock import write_encoder_lock
from stagework.project.stage_inputs import StageInputs


def run(inputs: StageInputs) -> None:
    write_encoder_lock(inputs.params)
