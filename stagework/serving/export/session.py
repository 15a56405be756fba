"""Open an exported graph with ONNX Runtime."""

from pathlib import Path

from stagework.core.cores import thread_count
from stagework.core.errors import StageworkError
from stagework.inputs.input import Arrays
from stagework.serving.export.quiet_runtime import onnxruntime
from stagework.targets.labels import RunGraph

GRAPH = "model.onnx"


def open_graph(path: Path) -> RunGraph:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = thread_count()
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    inputs, outputs = (
        [node.name for node in side] for side in (session.get_inputs(), session.get_outputs())
    )

    def run(arrays: Arrays) -> Arrays:
        try:
            results = session.run(outputs, {name: arrays[name] for name in inputs})
        except Exception as error:  # onnxruntime's errors share no base
            raise StageworkError(
                f"the exported graph fails on inputs of the shape {list(arrays[inputs[0]].shape)}: "
                f"{' '.join(str(error).split())[:300]} In a model of your own, len(x) fixes a "
                "size, so write x.shape[0]."
            ) from None
        return dict(zip(outputs, results, strict=True))

    return run
