"""`stagework profile`."""

import argparse
from pathlib import Path
from typing import Any

from stagework.cli.arguments import positive

SUMMARY = "Write a Chrome trace of a few training steps."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--steps", type=positive, default=5, help="steps to record (default: %(default)s)"
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=Path(".stagework/trace.json"),
        help="where to write it (default: %(default)s)",
    )


def run(**options: Any) -> None:
    from stagework.training.profiling import profile

    profile(**options)
