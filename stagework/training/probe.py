"""Fit a linear head to frozen embeddings by L-BFGS, and choose its L2 penalty on validation."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stagework.devices.chunks import Chunks
from stagework.pretrained.model import LinearHead
from stagework.store.columns import Table
from stagework.supervised.learner import SupervisedLearner
from stagework.task import Batch, Objective

Block = tuple[Tensor, Batch]  # standardised embeddings, and their truth with a `weight`

# As scikit-learn's C: the summed loss counts this much against half the squared weights.
_COSTS = (3e-4, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_NUMBER_COSTS = (3e-6, 1e-5, 3e-5, 1e-4)  # a squared error is steeper, so these come first
_USUAL_COST = 0.03
_LEAST_LOSS_SHARE = 0.1
_ITERATIONS = 60
_MOST_VALUES = 20_000_000  # held in memory; a larger split is tuned on a sample, then streamed


def fit_probe(
    head: LinearHead, learner: SupervisedLearner[Any], train: Table, valid: Table
) -> float:
    """Fit the head and return the chosen C. This runs on the CPU, to be the same on any device."""
    most = _MOST_VALUES // max(head.classify.weight.shape)
    sample, held_out = (_sample(len(table), most) for table in (train, valid))
    fitting = list(_blocks(head, learner, train, [sample], learner.sampling_weights(train)))
    checking = list(_blocks(head, learner, valid, [held_out], None))
    objective, start = _objective(learner), learner.target.start_logits()

    def losses(blocks: Iterable[Block]) -> Iterator[Tensor]:
        for features, truth in blocks:
            yield objective.compute(head.classify(features), truth) @ truth["weight"]

    nn.init.zeros_(head.classify.weight)
    head.classify.bias.data.copy_(start)
    costs = _COSTS if learner.target.has_logits else (*_NUMBER_COSTS, *_COSTS)
    lowest, chosen, kept = math.inf, costs[0], head.classify.state_dict()
    # In verification, the validation identities have no class, so they cannot choose C.
    for cost in costs if head.project is None else [_USUAL_COST]:
        _minimise(head.classify, lambda: losses(fitting), cost, len(sample))
        with torch.no_grad():
            if not (loss := float(sum(losses(checking)))) < lowest:
                break
        lowest, chosen = loss, cost
        kept = {name: value.clone() for name, value in head.classify.state_dict().items()}
    head.classify.load_state_dict(kept)

    if len(sample) < len(train):
        parts = np.array_split(np.arange(len(train)), -(-4 * len(train) // most))
        weights = learner.sampling_weights(train)
        _minimise(
            head.classify,
            lambda: losses(_blocks(head, learner, train, parts, weights)),
            chosen,
            len(train),
        )
    if learner.target.has_logits:
        features, truth = fitting[0]
        learnt = head.classify(features).detach() - start
        head.softening = _softening(lambda scale: objective.compute(start + scale * learnt, truth))
    if head.project is not None:
        tables = (
            Table({"features": features.numpy(), **{name: truth[name].numpy() for name in truth}})
            for features, truth in fitting + checking
        )
        head.project.load_state_dict(
            {"weight": torch.from_numpy(learner.target.fit_projection(*tables))}
        )
    return chosen


def _objective(learner: SupervisedLearner[Any]) -> Objective:
    """Pick the objective with the highest weight among those that need only the head's outputs."""
    offered, chosen = learner.target.objectives(), learner.chosen_objectives()
    names = [name for name in chosen if name in offered] or learner.target.default_objectives[:1]
    return offered[max(names, key=lambda name: chosen[name].weight if name in chosen else 0)]


def _softening(losses_at: Callable[[float], Tensor]) -> float:
    """Scale the logits down until the loss is a set share of the untrained head's loss."""
    scale, least = 1.0, _LEAST_LOSS_SHARE * losses_at(0.0).mean()
    while losses_at(scale).mean() < least:
        scale *= 0.9
    return scale


def _sample(count: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def _blocks(
    head: LinearHead,
    learner: SupervisedLearner[Any],
    table: Table,
    parts: list[np.ndarray],
    drawn: np.ndarray | None,
) -> Iterator[Block]:
    """Yield the parts' embeddings and truth. Rows that training draws more often weigh more."""
    chunks = Chunks(table, torch.device("cpu"))
    for rows in parts:
        truth = learner.target.truth(chunks, rows)
        weight = truth.get("weight", torch.ones(len(rows)))
        if drawn is not None:
            weight = weight * torch.from_numpy(drawn[rows] / drawn.mean()).float()
        yield head.standardised(chunks.take("embedding", rows)), truth | {"weight": weight}


def _minimise(
    layer: nn.Linear, losses: Callable[[], Iterable[Tensor]], cost: float, rows: int
) -> None:
    optimiser = torch.optim.LBFGS(
        layer.parameters(),
        max_iter=_ITERATIONS,
        history_size=10,
        tolerance_grad=1e-4,
        tolerance_change=1e-6,
        line_search_fn="strong_wolfe",
    )

    def evaluate() -> float:
        optimiser.zero_grad()
        total = 0.0
        for term in chain(losses(), [layer.weight.square().sum() / (2 * cost)]):
            (term / rows).backward()
            total += term.item() / rows
        return total

    optimiser.step(evaluate)
    optimiser.zero_grad()
