"""Import ONNX Runtime with its telemetry turned off."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime
from onnxruntime import quantization

__all__ = ["onnxruntime", "quantization"]
