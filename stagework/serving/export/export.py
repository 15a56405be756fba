"""`stagework export`: write the graph and its files, check them, and then put them in place."""

import math
import pickle
import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from stagework.core.errors import StageworkError
from stagework.core.log import figure, say, say_table
from stagework.devices.chunks import Chunks
from stagework.devices.memory import memory_advice
from stagework.inputs.input import Arrays
from stagework.serving.export.card import export_card, find_project, validation_examples
from stagework.serving.export.checking import checked_batches, largest_difference
from stagework.serving.export.files import try_alone, write_code, write_description
from stagework.serving.export.graph import write_graph
from stagework.serving.export.placing import check_output, put_in_place
from stagework.serving.export.quantising import headline_measure, quantise, seconds_for
from stagework.serving.export.runtime import ExportedNetwork
from stagework.serving.export.session import GRAPH, open_graph
from stagework.serving.model_card import MODEL_CARD
from stagework.serving.networks import Member, TorchNetwork, open_network
from stagework.serving.new_data import read_new_data, transformed
from stagework.serving.saved import saved_code
from stagework.store.columns import Ragged, Table


@memory_advice()
def export_model(
    model: Path, output: Path, quantize: bool, data: Path | None, trust_code: bool
) -> None:
    check_output(output, model)
    member, project = Member(model, torch.device("cpu"), trust_code), find_project(model)
    if (network := open_network([member])) is None:
        raise StageworkError(
            f"a model of {member.saved.task} cannot be exported: export serves classes, several "
            "labels, numbers, masks, spans and verification. Use 'stagework predict' or "
            "stagework.load."
        )
    # On the output's own disk, so that the files can be renamed into place.
    near = output if output.is_dir() else output.absolute().parent
    near.mkdir(parents=True, exist_ok=True)
    real: tuple[Table, np.ndarray] | None
    with TemporaryDirectory(dir=near, prefix="stagework-", ignore_cleanup_errors=True) as scratch:
        if data:
            with saved_code(model, trust_code):
                examples = read_new_data(member.saved, data, {}, Path(scratch))
            member.preprocessor.check_new(examples, network.learner.normaliser)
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
        card = export_card(model, project, export.folder / GRAPH, notes, changes)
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
        """Prepare the checks. `real` has labelled examples and rows, and `source` names them."""
        (member,) = network.members
        self.folder, self._network, self._source = scratch / "export", network, source
        self.folder.mkdir()
        synthetic = network.inputs.synthetic_examples(np.random.default_rng(0))
        self._tables = {"generated": member.chunks(synthetic).table} if synthetic else {}
        if real:
            table = transformed(member.preprocessor, member.saved, *real, scratch)
            self._tables[f"from {source}"] = table
        if synthetic:
            first = Table(synthetic).take(np.arange(1))
        elif real:
            first = real[0].take(real[1][:1])
        else:
            raise StageworkError(
                "a model of your own task needs examples to be exported. Run this in its project "
                "after 'dvc pull', or give labelled ones with --data."
            )
        self._example = {
            name: list(column) if isinstance(column, Ragged) else np.array(column)
            for name, column in first.columns.items()
            if name != "label"
        }

    def _batches(self, table: Table, size: int) -> Iterator[tuple[np.ndarray, Arrays]]:
        """Yield the rows and the graph's inputs of each batch that is checked."""
        labels, inputs = self._network.labels, self._network.inputs
        for rows in checked_batches(inputs, table, 2 if labels.per_position else size):
            yield rows, labels.graph_inputs(inputs, table, rows)

    def write_and_check(self) -> str:
        network, path, (member,) = self._network, self.folder / GRAPH, self._network.members
        table, model = next(iter(self._tables.values())), member.saved.model
        columns = network.learner.exported_columns(Chunks(table, member.device))
        network.inputs.plain_columns = columns
        write_description(member, network, columns, self.folder)
        write_code(member, network, self.folder)
        sample = network.labels.graph_inputs(
            network.inputs, table, np.array([0, 1, 0]) % len(table)
        )
        write_graph(network.learner, model, sample, path)
        run, gap, checked = open_graph(path), 0.0, set[tuple[str, int]]()
        for kind, table in self._tables.items():
            for rows, arrays in self._batches(table, network.batch_size):
                gap = max(gap, largest_difference(network.learner, model, arrays, run))
                checked.update((kind, row) for row in rows.tolist())
        try_alone(self.folder, pickle.dumps(self._example))
        return (
            f"On {len(checked)} inputs, {' and '.join(self._tables)}, alone and in batches, the "
            "fp32 graph gives the torch model's answers, and its outputs differ by at most "
            f"{gap:.1g}."
        )

    def quantise(self) -> list[list[str]]:
        """Replace the graph. Return a table of the changes, with its header."""
        network, path, table = self._network, self.folder / GRAPH, [*self._tables.values()][-1]
        small = self.folder.with_name("int8.onnx")
        batches = [arrays for _, arrays in self._batches(table, min(network.batch_size, 32))]
        quantise(path, small, batches)
        files = [list(self.folder.glob(f"{GRAPH}*")), [small]]  # large weights lie beside it
        runs = [open_graph(path), open_graph(small)]
        one, many = batches[0], max(batches[::-1], key=_count)
        changes: list[list[str]] = [
            ["", "fp32", "int8"],
            [
                "size, MB",
                *(f"{sum(file.stat().st_size for file in group) / 1e6:.3g}" for group in files),
            ],
        ]
        for batch in {_count(arrays): arrays for arrays in (many, one)}.values():
            times = (1000 * seconds_for(partial(run, batch)) for run in runs)
            changes.append([f"ms for {_count(batch)} input(s)", *(f"{ms:.3g}" for ms in times)])
        name, value, worst, sign = headline_measure(network, table)
        parts = (network.settings.model_validate, type(network.members[0].preprocessor))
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
