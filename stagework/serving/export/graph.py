"""Turn a model, with its calibration, into an ONNX graph of any batch size and length."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from stagework.core.errors import StageworkError
from stagework.devices.memory import is_out_of_memory
from stagework.inputs.input import Arrays
from stagework.supervised.learner import SupervisedLearner, named_outputs

_ADVICE = "A model of your own must not branch on its inputs' values, nor use NumPy in forward."


class Graph(nn.Module):
    """Maps a predictor's arrays to the target's calibrated predictions."""

    def __init__(self, learner: SupervisedLearner[Any], model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self._learner, self._names = model, learner, names
        self.eval()

    def forward(self, *arrays: Tensor) -> dict[str, Tensor]:
        learner = self._learner
        outputs = self.model(learner.inputs_from(dict(zip(self._names, arrays, strict=True))))
        return learner.target.exported(named_outputs(outputs), learner.calibration)


def write_graph(
    learner: SupervisedLearner[Any], model: nn.Module, sample: Arrays, path: Path
) -> None:
    """Export the model. In the sample, each axis that may vary must be longer than 1."""
    graph, tensors = Graph(learner, model, list(sample)), tuple(map(torch.tensor, sample.values()))
    axes = tuple(dict.fromkeys(learner.free_axes(name), torch.export.Dim.AUTO) for name in sample)
    with _explained_quietly(), torch.no_grad(), ExitStack() as hooks:
        outputs = list(graph(*tensors))
        for layer in (module for module in model.modules() if isinstance(module, nn.RNNBase)):
            hooks.enter_context(layer.register_forward_hook(_with_free_length))
        program = torch.onnx.export(
            graph,
            tensors,
            input_names=list(sample),
            output_names=outputs,
            dynamic_shapes=(axes,),
            dynamo=True,
            verbose=False,
        )
    assert program
    # Each node would otherwise name the source files on this machine.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.graph.metadata_props.clear()
    program.save(path)


def _with_free_length(layer: nn.Module, inputs: tuple[Any, ...], outputs: Any) -> Any:
    """Free a recurrent layer's output length, which torch's exporter fixes at the sample's."""
    states = outputs[0]
    shape = [*inputs[0].shape[:-1], states.shape[-1]]
    freed = torch.onnx.ops.symbolic("Identity", [states], dtype=states.dtype, shape=shape)
    return freed, outputs[1]


@contextmanager
def _explained_quietly() -> Iterator[None]:
    """Silence the exporter's pages of warnings, and turn its failure into one message."""
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            yield
    except torch.onnx.OnnxExporterError as error:
        if is_out_of_memory(error):
            raise
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        if isinstance(cause, StageworkError):
            raise cause from None
        raise StageworkError(
            f"torch cannot export this model: {' '.join(str(cause).split())[:400]} {_ADVICE}"
        ) from None
    finally:
        logging.disable(logging.NOTSET)
