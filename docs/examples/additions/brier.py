"""The Brier score: the squared distance from the probabilities to the truth."""

import numpy as np

maximise = False


def measure(results):
    probabilities = results["probabilities"]
    truth = results["label"][:, None] == np.arange(probabilities.shape[1])
    return ((probabilities - truth) ** 2).sum(1).mean()
