"""The learner of the table preset."""

from stagework.supervised.learner import InputsLearner
from stagework.supervised.table.forest import Trees
from stagework.supervised.table.network import TabM
from stagework.supervised.table.settings import Settings


class Learner(InputsLearner[Settings]):
    models = {"tabm": TabM}
    fitted = {**InputsLearner.fitted, "trees": Trees}
    embeddings_suffice = True  # its encoders stay frozen
