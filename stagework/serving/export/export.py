"""`stagework export`: write the graph and its files, check them, and then put them in place."""

import math
import pickle
import shlex
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from stagework.core.errors import StageworkError
from stagework.core.log import figure, say, say_table
from stagework.devices.chunks import Chunks
from stagework.devices.memory import memory_advice
from stagework.serving.export.card import export_card, find_project, validation_examples
from stagework.serving.export.checking import checked_batches, largest_difference, open_graph
from stagework.serving.export.files import try_alone, write_code, write_description
from stagework.serving.export.graph import write_graph
from stagework.serving.export.placing import check_output, put_in_place
from stagework.serving.export.quantising import headline_measure, quantise, seconds_for
from stagework.serving.export.runtime import ExportedNetwork
from stagework.serving.model_card import MODEL_CARD
from stagework.serving.networks import TorchNetwork
from stagework.serving.new_data import read_new_data, transformed
from stagework.serving.saved import saved_code
from stagework.store.columns import Ragged, Table
from stagework.supervised.learner import SupervisedLearner
from stagework.supervised.predictor import TargetPredictor

_GRAPH = "model.onnx"


@memory_advice()
def export_model(
    model: Path, output: Path, quantize: bool, data: Path | None, trust_code: bool
) -> None:
    check_output(output, model)
    network, project = TorchNetwork(model, torch.device("cpu"), trust_code), find_project(model)
    if not isinstance(network.learner, SupervisedLearner):
        raise StageworkError(
            f"a model of {network.task} cannot be exported: export serves classes, several labels, "
            "numbers, masks and verification. Music is made step by step, by sampling, which one "
            "graph does not hold. Use 'stagework predict', or stagework.load in Python."
        )
    # On the output's own disk, so that the files can be renamed into place.
    (near := output if output.is_dir() else output.absolute().parent).mkdir(
        parents=True, exist_ok=True
    )
    real: tuple[Table, np.ndarray] | None
    with TemporaryDirectory(dir=near, prefix="stagework-", ignore_cleanup_errors=True) as scratch:
        if data:
            with saved_code(model, trust_code):
                examples = read_new_data(network.saved, data, {}, Path(scratch))
            network.preprocessor.check_new(examples, network.learner.normaliser)
            real = (examples, np.arange(len(examples)))
        else:
            real = validation_examples(project) if project else None
        if quantize and real is None:
            raise StageworkError(
                "--quantize needs labelled examples, to check what int8 loses. Run this in the "
                "model's project after 'dvc pull', or give them with --data."
            )
        export = _Export(network, Path(scratch), real, str(data or "the validation split"))
        notes, changes = [export.write_and_check()], export.quantise() if quantize else []
        card = export_card(model, project, export.folder / _GRAPH, notes, changes)
        (export.folder / MODEL_CARD).write_text(card, "utf-8")
        put_in_place(export.folder, output, Path(scratch))
    say(notes[0])
    if changes:
        say_table(changes[0], changes[1:])
    say(f"Exported to {output}. Try: python {shlex.quote(str(output / 'predict.py'))} INPUT")


class _Export:
    def __init__(
        self,
        network: TorchNetwork,
        scratch: Path,
        real: tuple[Table, np.ndarray] | None,
        source: str,
    ) -> None:
        """`real` has labelled examples and the rows to use, and `source` says what those are."""
        self.folder, self._network, self._source = scratch / "export", network, source
        self.folder.mkdir()
        own: Any = network.own_predictor
        self._predictor: Any = own if own and issubclass(own, TargetPredictor) else TargetPredictor
        synthetic_examples = (
            network.predictor().synthetic_examples(np.random.default_rng(0))
            if self._predictor is own
            else None
        )
        self._real = real and transformed(network.preprocessor, network.saved, *real, scratch)
        self._tables = [network.chunks(synthetic_examples).table] if synthetic_examples else []
        self._tables += [self._real] if self._real else []
        if synthetic_examples:
            first = Table(synthetic_examples).take(np.arange(1))
        elif real:
            first = real[0].take(real[1][:1])
        else:
            raise StageworkError(
                "a model of your own task needs examples to be exported. Run this in its project "
                "after 'dvc pull', or give labelled ones with --data."
            )
        self._example = {
            name: list(own) if isinstance(own, Ragged) else np.array(own)
            for name, own in first.columns.items()
            if name != "label"
        }
        self._plan = network.learner.export_plan(Chunks(self._tables[0], network.device))

    def _arrays(self, table: Table, rows: np.ndarray) -> dict[str, np.ndarray]:
        return self._predictor.arrays(self._network.facts | self._plan, table, rows)

    def write_and_check(self) -> str:
        network, path, table = self._network, self.folder / _GRAPH, self._tables[0]
        write_description(network, self._plan, self.folder)
        write_code(network, self.folder)
        write_graph(
            network.learner,
            network.saved.model,
            self._arrays(table, np.array([0, 1, 0]) % len(table)),
            path,
        )
        run, gap, count = open_graph(path), 0.0, 0
        size = 2 if "mask_values" in network.facts else network.batch_size
        for table in self._tables:
            batches = list(checked_batches(table, size))
            count += len(np.unique(np.concatenate(batches)))
            for rows in batches:
                arrays = self._arrays(table, rows)
                gap = max(
                    gap,
                    largest_difference(
                        network.learner, network.saved.model, table, rows, arrays, run
                    ),
                )
        try_alone(self.folder, pickle.dumps(self._example))
        kinds = ["made up"] * (len(self._tables) - bool(self._real)) + [
            f"from {self._source}"
        ] * bool(self._real)
        return (
            f"On {count} inputs, {' and '.join(kinds)}, alone and in batches, the fp32 graph gives "
            f"the torch model's answers, and its outputs differ by at most {gap:.1g}."
        )

    def quantise(self) -> list[list[str]]:
        """Replace the graph. Return a table of the changes, with its header."""
        network, path, table = self._network, self.folder / _GRAPH, self._tables[-1]
        small = self.folder.with_name("int8.onnx")
        size = 1 if "mask_values" in network.facts else min(network.batch_size, 32)
        batches = [self._arrays(table, rows) for rows in checked_batches(table, size)]
        quantise(path, small, batches)
        files = [list(self.folder.glob(f"{_GRAPH}*")), [small]]  # large weights lie beside it
        runs, one, many = (
            [open_graph(path), open_graph(small)],
            batches[0],
            max(batches[::-1], key=_count),
        )
        changes: list[list[str]] = [
            ["", "fp32", "int8"],
            [
                "size, MB",
                *(f"{sum(own.stat().st_size for own in found) / 1e6:.3g}" for found in files),
            ],
        ]
        for batch in {_count(own): own for own in (many, one)}.values():
            times = (1000 * seconds_for(partial(run, batch)) for run in runs)
            changes.append([f"ms for {_count(batch)} input(s)", *(f"{own:.3g}" for own in times)])
        name, value, worst, sign = headline_measure(network, table)
        parts = (type(network.settings), type(network.preprocessor), self._predictor)
        before, after = (value(ExportedNetwork(self.folder, run, *parts)) for run in runs)
        if math.isfinite(before) and not sign * after >= min(sign * worst, sign * before):
            raise StageworkError(
                f"int8 would take {name} on {self._source} from {figure(before)} to "
                f"{figure(after)}, beyond the {figure(worst)} where its 95% interval ends. "
                "Nothing was written. Export without --quantize."
            )
        changes.append([f"{name} on {self._source}", figure(before), figure(after)])
        for file in files[0]:
            file.unlink()
        small.replace(path)
        try_alone(self.folder, pickle.dumps(self._example))
        return changes


def _count(batch: dict[str, np.ndarray]) -> int:
    return len(next(iter(batch.values())))
