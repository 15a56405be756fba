"""Count a model's floating-point operations, and measure this machine's peak rate."""

import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.contenders import WARM_UP, Trial, own_loss
from stagework.devices.setup import choose_device
from stagework.layers import dense


def matrix_rate(precision: str) -> float:
    """Operations a second in the fastest of many large matrix products."""
    device = choose_device()
    dtype = {"fp32": torch.float32, "bf16": torch.bfloat16}[precision]
    side = 2048 if device.type == "cpu" else 8192
    first, second = torch.randn(2, side, side, dtype=dtype, device=device)
    seconds = []
    for _ in range(12):
        started = time.perf_counter()
        dense.linear(first, second)[0, 0].item()  # by the fastest library for this processor
        seconds.append(time.perf_counter() - started)
    return 2 * side**3 / min(seconds)


def _lstm(passes: int) -> Callable:
    """torch's counter has no formula for the CPU's fused LSTM."""

    def count(inputs, input_weight, hidden_weight, *_, **__) -> int:
        return 2 * passes * inputs[:2].numel() * (input_weight.numel() + hidden_weight.numel())

    return count


def count_operations(loss: Callable, batches: Iterable[dict]) -> int:
    """In matrix products and convolutions, forward and backward."""
    aten, total, by_shapes = torch.ops.aten, 0, {}
    formulas = {aten.mkldnn_rnn_layer: _lstm(1), aten.mkldnn_rnn_layer_backward: _lstm(2)}
    for batch in batches:
        shapes = tuple(values.shape for values in batch.values())
        if shapes not in by_shapes:
            with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
                loss(batch).backward()
            by_shapes[shapes] = counter.get_total_flops()
        total += by_shapes[shapes]
    return total


def useful_operations(root: Path) -> float:
    """Count an example's operations: the stock model's without padding, or ours if fewer."""
    os.chdir(root)
    os.environ["STAGEWORK_DEVICE"] = "cpu"
    torch.set_num_threads(1)  # the counter sees only its own thread's work
    dense.suits_processor = lambda: False  # nor does it know oneDNN's products
    trial = Trial()
    steps, examples, loader = (
        range(WARM_UP, trial.steps),
        trial.stock_examples(),
        trial.context.loader(),
    )
    rows = [row for step in steps for row in trial.sampler.at(step)]
    alone = (trial.stock.collate([examples[row]]) for row in rows)
    counts = [
        count_operations(trial.stock_model().loss, alone),
        count_operations(own_loss(trial, trial.context.new_model()), map(loader.whole, steps)),
    ]
    return min(counts) / len(rows)
