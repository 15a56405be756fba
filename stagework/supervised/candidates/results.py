"""Turn stored logits into the results that measures are computed from."""

from typing import Any

import numpy as np
import torch

from stagework.devices.chunks import Chunks
from stagework.store.columns import Table
from stagework.supervised.learner import SupervisedLearner


def results_of(learner: SupervisedLearner[Any], logits: Table) -> Table:
    """Score a table of `example`, `label` and `logits`. The results are not yet calibrated."""
    target, rows = learner.target, np.arange(len(logits))
    truth = target.truth(Chunks(logits, torch.device("cpu")), rows)
    outputs = torch.tensor(logits["logits"])
    columns = target.score({"logits": outputs}, truth)
    columns["loss"] = target.objectives()[target.default_objectives[0]].compute(outputs, truth)
    columns |= {"weight": truth["weight"]} if "weight" in truth else {}
    arrays = {name: column.numpy() for name, column in columns.items()}
    return Table({"row": rows, "example": logits["example"], **arrays})
