"""ONNX Runtime, told before it loads not to report its use to Microsoft."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime
from onnxruntime import quantization

__all__ = ["onnxruntime", "quantization"]
