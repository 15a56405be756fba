"""Running a model over a split, to a table with one result for each row."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from stagework.engine.batches import Chunks, batches_in_order
from stagework.engine.devices import seed_torch
from stagework.engine.objectives import Loss
from stagework.engine.team import Team
from stagework.scoring.measures import Measure
from stagework.store.columns import Table
from stagework.task import Learner

SORTED_TOGETHER = 10_240  # rows; prediction works in such blocks, and so forms the same batches


class Abandoned(Exception):
    """Scoring was asked to stop before its end."""


def _mean_loss(results: Table) -> float:
    weights = results["weight"] if "weight" in results else None  # noqa: SIM401
    return float(np.average(results["loss"].astype(np.float64), weights=weights))


def measures_of(learner: Learner[Any]) -> dict[str, Measure]:
    return {**learner.measures(), "loss": Measure(_mean_loss, maximise=False)}


@torch.no_grad()
def score_rows(
    learner: Learner[Any],
    model: nn.Module,
    chunks: Chunks,
    rows: np.ndarray | None = None,
    measures: Mapping[str, Measure] | None = None,
    team: Team | None = None,
    should_stop: Callable[[], object] = lambda: False,
) -> Table:
    """Members of a team take whole batches in turn, so any team gets the same table."""
    team = team or Team()
    rows = learner.rows(chunks.table) if rows is None else rows
    loss = Loss(learner)
    model.eval()
    lengths, size = learner.lengths(chunks.table), learner.score_batch_size
    blocks = batches_in_order(rows, None, SORTED_TOGETHER)
    batches = [batch for block in blocks for batch in batches_in_order(block, lengths, size)]
    # Filled in place: small arrays kept from every batch would keep freed memory from being reused.
    scored: dict[str, np.ndarray] = {}
    room, done = sum(map(len, batches[team.rank :: team.size])), 0
    for number in range(team.rank, len(batches), team.size):
        if should_stop():
            break
        seed_torch(chunks.device, "score", number)
        batch = learner.batch(chunks, batches[number], None)
        chunks.keep_budget()
        outputs = model(batch)
        columns = {
            **learner.score(model, outputs, batch),
            "loss": loss.per_example(outputs, batch).sum(0),
        }
        if "weight" in batch:
            columns["weight"] = batch["weight"]
        arrays = {name: column.cpu().numpy() for name, column in columns.items()}
        for name, values in {"row": batches[number], **arrays}.items():
            if not done:
                scored[name] = np.empty((room, *values.shape[1:]), values.dtype)
            scored[name][done : done + len(batches[number])] = values
        done += len(batches[number])
    shares = team.gather((done, scored))
    if sum(count for count, _ in shares) < len(rows):
        raise Abandoned

    parts = [part for count, part in shares if count]
    joined = Table({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
    results = joined.take(np.argsort(joined["row"], kind="stable"))
    whole: dict[str, np.ndarray] = {}
    wanted = learner.measures() if measures is None else measures
    for name in sorted({measure.needs for measure in wanted.values() if measure.needs}):
        seed_torch(chunks.device, "score", name)
        whole |= learner.score_whole(name, model, chunks, results["row"])
    examples = chunks.table["example"][results["row"]]
    chunks.table.release()
    return Table({**results.columns, **whole, "example": examples})
