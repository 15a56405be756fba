"""Quantise a graph to int8, and measure what that changes."""

import logging
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import onnx

from stagework.devices.chunks import Chunks
from stagework.evaluation.intervals import choose_units, intervals
from stagework.evaluation.scoring import score_rows, tested_measures
from stagework.inputs.input import Arrays
from stagework.serving.export.quiet_runtime import quantization
from stagework.serving.export.runtime import ExportedNetwork
from stagework.serving.networks import TorchNetwork
from stagework.store.columns import Table

_TIMED_SECONDS = 1.5


class _Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, batches: Iterable[Arrays]) -> None:
        self._batches = iter(batches)

    def get_next(self) -> Arrays | None:
        return next(self._batches, None)


def quantise(source: Path, target: Path, samples: Iterable[Arrays]) -> None:
    """Quantise matrices and embedding tables to int8, scaling their inputs as the graph runs.

    That way is slow for convolutions. Theirs are scaled by the ranges seen in the samples.
    """
    graph = onnx.load(source)
    del graph.graph.value_info[:]  # the quantiser transposes weights, and trips over old shapes
    kinds = [node.op_type for node in graph.graph.node]
    dynamic = ["MatMul", "Gather", "LSTM"]
    logging.disable(logging.WARNING)
    try:
        if kinds.count("Conv") > 1:
            names = {node.name for node in graph.graph.input}
            quantization.quantize_static(
                graph,
                target,
                _Samples({name: batch[name] for name in names} for batch in samples),
                op_types_to_quantize=["Conv", "Relu", "MaxPool", "Add"],
                activation_type=quantization.QuantType.QUInt8,
                per_channel=True,
                reduce_range=True,
            )
            graph = onnx.load(target)
            del graph.graph.value_info[:]
        # Only matrices gain. A table's trees keep thresholds in vectors, which must stay exact.
        others = {array.name for array in graph.graph.initializer if len(array.dims) != 2}
        exact = [
            node.name
            for node in graph.graph.node
            if (node.op_type == "Gather" and node.input[0] in others)
            or (node.op_type == "MatMul" and node.input[1] in others)
        ]
        # Seven bits for the weights: without VNNI, an x86 processor overflows on eight.
        quantization.quantize_dynamic(
            graph, target, dynamic, per_channel=True, reduce_range=True, nodes_to_exclude=exact
        )
    finally:
        logging.disable(logging.NOTSET)


def seconds_for(work: Callable[[], object]) -> float:
    """Time the work: the median of at least three runs."""
    work()
    times: list[float] = []
    while len(times) < 3 or (sum(times) < _TIMED_SECONDS and len(times) < 200):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def headline_measure(
    network: TorchNetwork, table: Table
) -> tuple[str, Callable[[ExportedNetwork], float], float, int]:
    """Return the headline measure's name, and a function that computes it for an exported graph.

    Then come the worse end of the torch model's interval, and 1 if more is better or else -1.
    """
    learner, (member,) = network.learner, network.members
    name, measure = next(iter(tested_measures(learner).items()))
    chunks, wanted = Chunks(table, member.device), {name: measure}
    truth = score_rows(learner, member.saved.model, chunks, measures=wanted)
    units = choose_units(truth["example"], truth["example"])
    low, high = intervals(truth, wanted, units)[name] or [measure.compute(truth)] * 2

    def value(exported: ExportedNetwork) -> float:
        predictions = exported.predict_rows(table, truth["row"])
        return measure.compute(learner.target.rescored(truth, predictions, table))

    return (name, value, low, 1) if measure.maximise else (name, value, high, -1)
