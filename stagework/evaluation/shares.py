"""The interval of a share, which stays within 0 and 1 and is never a single point."""

import math


def wilson_interval(share: float, trials: float, quantile: float = 1.959964) -> tuple[float, float]:
    prior = quantile**2 / trials
    centre = (share + prior / 2) / (1 + prior)
    half = math.sqrt(prior * (share * (1 - share) + prior / 4)) / (1 + prior)
    return max(min(centre - half, share), 0.0), min(max(centre + half, share), 1.0)
