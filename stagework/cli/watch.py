"""`stagework watch`."""

import argparse
from typing import Any

SUMMARY = "Validate each new checkpoint of a running training, until it ends."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run",
        nargs="?",
        default="",
        help="the run's folder name in .stagework/runs, needed if several are running",
    )


def run(**options: Any) -> None:
    from stagework.training.watch import watch

    watch(**options)
