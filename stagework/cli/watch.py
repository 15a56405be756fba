"""`stagework watch`."""

import argparse
from typing import Any

SUMMARY = "Validate each new checkpoint of a running training, until it ends."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run",
        nargs="?",
        default="",
        help="a folder's name in .stagework/runs, if several are running",
    )


def run(**options: Any) -> None:
    from stagework.training.watch import watch

    watch(**options)
