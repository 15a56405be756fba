"""Pin each input's encoder to a revision, in a file that changes only when its embeddings would."""

from stagework.config.data import parse_data_settings
from stagework.config.encoder import ENCODERS
from stagework.core import paths
from stagework.inputs.input import InputSet, input_kinds
from stagework.pretrained.lock import write_encoder_lock
from stagework.project.stage_inputs import StageInputs
from stagework.store.hdf5 import read_table


def run(inputs: StageInputs) -> None:
    sections = parse_data_settings(inputs.params).sections
    examples = read_table(paths.EXAMPLES)
    kinds = input_kinds(sections, examples.meta)
    input_set = InputSet.create(sections, examples.meta)
    usable = {key: (kind, input_set[key]) for key, kind in kinds.items() if kind in ENCODERS}
    write_encoder_lock(inputs.params, examples, usable)
