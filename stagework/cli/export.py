"""`stagework export`."""

import argparse
from pathlib import Path
from typing import Any

from stagework.cli.arguments import add_model
from stagework.core.errors import require_extra

SUMMARY = "Write a model as ONNX, with a predict.py that needs neither torch nor stagework."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="a new or empty folder"
    )
    parser.add_argument(
        "--quantize",
        action="store_true",
        help="quantize to int8, and report the change in size, speed and validation measure",
    )
    parser.add_argument(
        "--data",
        type=Path,
        metavar="INPUT",
        help="labelled examples to check it on (default: the project's validation split)",
    )


def run(**options: Any) -> None:
    require_extra("export")
    from stagework.serving.export.export import export_model

    export_model(**options)
