"""A torch Dataset as the data of the images task. This one has scikit-learn's digits."""

import torch
from sklearn.datasets import load_digits
from torch.utils.data import TensorDataset


def dataset():
    digits = load_digits()
    return TensorDataset(torch.tensor(digits.images[:, None] / 16), torch.tensor(digits.target))
