"""Warm up over a tenth of the run, and then decay with the inverse square root of the step."""

from torch.optim.lr_scheduler import LambdaLR


def scheduler(optimiser, total_steps):
    peak = max(total_steps // 10, 1)
    return LambdaLR(optimiser, lambda step: min((step + 1) / peak, (peak / (step + 1)) ** 0.5))
