"""Run a model over a split, and return a table with one result for each row."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.devices.chunks import Chunks
from stagework.devices.finite import BROKEN, NotFinite, blame_input, is_broken
from stagework.devices.precision import without_tf32
from stagework.devices.setup import seed_torch
from stagework.evaluation.loss import Loss
from stagework.evaluation.measures import Measure, main_measures
from stagework.store.batching import SORTED_TOGETHER, batches_in_order
from stagework.store.columns import Table
from stagework.store.hdf5 import read_table
from stagework.store.splits import CALIBRATION
from stagework.task import Calibration, Learner

_BLAME_MODEL = (
    "Its inputs are finite, so they are far too large or its training diverged. Check their "
    "scale, or try a lower lr or train.clip_norm."
)


class ScoringStopped(Exception):
    """Scoring was asked to stop before its end."""


def _mean_loss(results: Table) -> float:
    weights = results["weight"] if "weight" in results else None  # noqa: SIM401
    return float(np.average(results["loss"].astype(np.float64), weights=weights))


def measures_of(learner: Learner[Any]) -> dict[str, Measure]:
    """Return the measures that validation can use. The first is the headline measure."""
    return {**_task_measures(learner), "loss": Measure(_mean_loss, maximise=False)}


def _task_measures(learner: Learner[Any]) -> dict[str, Measure]:
    measures = learner.measures() | learner.custom_additions.measures
    # A saved model may lack the addition whose measure led.
    name = learner.headline if learner.headline in measures else next(iter(measures))
    return {name: replace(measures.pop(name), is_minor=False)} | measures


def tested_measures(learner: Learner[Any]) -> dict[str, Measure]:
    """Return the test split's measures. The first is the headline measure."""
    headline, *others = (_task_measures(learner) | learner.test_measures()).items()
    return dict([headline, *sorted(others, key=lambda item: item[1].is_of_class)])


def listed_measures(learner: Learner[Any], measures: dict[str, Measure]) -> dict[str, Measure]:
    """Select the measures that go into the files that DVC shows."""
    train = learner.settings.train
    watched = [train.monitor or "", *train.keep_best]
    return main_measures(measures, watched)


class Processes(Protocol):
    """What scoring needs of the trainer's process group."""

    rank: int
    size: int

    def all_gather(self, value: Any) -> list[Any]: ...


@torch.no_grad()
@without_tf32()
def map_batches(
    learner: Learner[Any],
    chunks: Chunks,
    rows: np.ndarray,
    compute: Callable[[np.ndarray], Mapping[str, Tensor]],
    processes: Processes | None = None,
    should_stop: Callable[[], object] = lambda: False,
) -> Table:
    """Call `compute` on the rows in batches, and join its columns in the order of the rows.

    Several processes take whole batches in turn, so their number changes no result.
    """
    lengths = learner.lengths(chunks.table)
    size = learner.score_batch_size
    blocks = batches_in_order(rows, None, SORTED_TOGETHER)
    batches = [batch for block in blocks for batch in batches_in_order(block, lengths, size)]
    this_process = slice(processes.rank, None, processes.size) if processes else slice(None)

    # Filled in place: small arrays kept from every batch would keep freed memory from being reused.
    columns: dict[str, np.ndarray] = {}
    total, done = sum(map(len, batches[this_process])), 0
    # The longest come first, so that each batch fits in the memory that the one before has freed.
    for number, batch in list(enumerate(batches))[this_process][::-1]:
        if should_stop():
            break
        seed_torch(chunks.device, "score", number)
        arrays = {name: column.cpu().numpy() for name, column in compute(batch).items()}
        for name, values in {"row": batch, **arrays}.items():
            if not done:
                columns[name] = np.empty((total, *values.shape[1:]), values.dtype)
            columns[name][done : done + len(batch)] = values
        done += len(batch)

    shares = processes.all_gather((done, columns)) if processes else [(done, columns)]
    if sum(count for count, _ in shares) < len(rows):
        raise ScoringStopped
    parts = [part for count, part in shares if count]
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if (broken := joined.pop(BROKEN, np.zeros(0, bool))).any():
        cause = blame_input(chunks, joined["row"][broken]) or _BLAME_MODEL
        raise NotFinite(f"the model's outputs are not finite. {cause}")
    return Table(joined).take(np.argsort(joined["row"], kind="stable"))


@torch.no_grad()
@without_tf32()
def score_rows(
    learner: Learner[Any],
    model: nn.Module,
    chunks: Chunks,
    rows: np.ndarray | None = None,
    measures: Mapping[str, Measure] | None = None,
    processes: Processes | None = None,
    should_stop: Callable[[], object] = lambda: False,
) -> Table:
    """Compute each row's loss, and the columns that `measures` (by default all) need."""
    loss = Loss(learner)

    def score_batch(rows: np.ndarray) -> dict[str, Tensor]:
        batch = learner.batch(chunks, rows, None)
        chunks.keep_budget()
        outputs = model(batch)
        return {
            BROKEN: is_broken(outputs).expand(len(rows)),
            **learner.score(model, outputs, batch),
            **learner.score_against(outputs, chunks.table, rows),
            "loss": loss.per_example(outputs, batch).sum(0),
            **({"weight": batch["weight"]} if "weight" in batch else {}),
        }

    model.eval()
    rows = learner.rows(chunks.table) if rows is None else rows
    results = map_batches(learner, chunks, rows, score_batch, processes, should_stop)
    whole: dict[str, np.ndarray] = {}
    wanted = tested_measures(learner) if measures is None else measures
    for name in sorted({measure.needs for measure in wanted.values() if measure.needs}):
        whole |= score_whole(learner, name, model, chunks, results["row"], processes, should_stop)
    examples = chunks.table["example"][results["row"]]
    chunks.table.release()
    results = Table({**results.columns, **whole, "example": examples})
    return learner.decided(results, learner.calibration)


@torch.no_grad()
@without_tf32()
def score_whole(
    learner: Learner[Any],
    name: str,
    model: nn.Module,
    chunks: Chunks,
    rows: np.ndarray,
    processes: Processes | None = None,
    should_stop: Callable[[], object] = lambda: False,
) -> dict[str, np.ndarray]:
    """Run one of the learner's extra passes. Processes share the rows if those are independent."""
    seed_torch(chunks.device, "score", name)
    sharing = processes if learner.independent_rows else None
    places = np.arange(len(rows))[slice(sharing.rank, None, sharing.size) if sharing else ...]
    with _stoppable(model, should_stop, processes):
        columns = learner.score_whole(name, model, chunks, rows[places]) if len(places) else {}
    if sharing is None:
        return columns
    shares = [share for share in sharing.all_gather((places, columns)) if len(share[0])]
    order = np.argsort(np.concatenate([places for places, _ in shares]))
    return {key: np.concatenate([part[key] for _, part in shares])[order] for key in shares[0][1]}


@contextmanager
def _stoppable(
    model: nn.Module, should_stop: Callable[[], object], processes: Processes | None
) -> Iterator[None]:
    """Stop an extra pass at the model's next layer, since a kill may not wait for its end."""

    def check(*_: object) -> None:
        if should_stop():
            raise ScoringStopped

    hooks = [layer.register_forward_pre_hook(check) for layer in (model, *model.children())]
    has_stopped = False
    try:
        yield
    except ScoringStopped:
        has_stopped = True
    finally:
        for hook in hooks:
            hook.remove()
    if any(processes.all_gather(has_stopped) if processes else [has_stopped]):
        raise ScoringStopped


def calibrate(
    learner: Learner[Any], results: Mapping[str, Table]
) -> tuple[dict[str, Table], Calibration]:
    """Fit the calibration, and apply it to the results of each set.

    It is fitted to the set `calibration`, which is then left out, or else to `valid`.
    """
    sets = dict(results)
    held_out = sets.pop(CALIBRATION) if CALIBRATION in sets else sets.get("valid")
    if not learner.calibrates or held_out is None:
        return sets, {}
    calibration = learner.calibrate(held_out)
    return {name: learner.decided(table, calibration) for name, table in sets.items()}, calibration


def open_chunks(name: str, learner: Learner[Any], device: torch.device) -> Chunks:
    table = read_table(paths.CHUNKS / f"{name}.h5")
    if not len(learner.rows(table)):
        raise StageworkError(f"the {name} split has nothing to learn from or to score. Add data.")
    return Chunks(table, device)
