"""A date's batches are those of its numbers."""

from stagework.inputs.body import Batcher

BATCHER = Batcher
