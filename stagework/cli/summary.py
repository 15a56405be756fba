"""`stagework summary`."""

import argparse
from typing import Any

from stagework.cli.arguments import add_format

SUMMARY = "Rank this commit's experiments, with seeds and folds averaged."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--all-commits", action="store_true", help="include every commit's experiments"
    )
    add_format(parser)


def run(**options: Any) -> None:
    from stagework.experiments.summary import summarise_experiments

    summarise_experiments(**options)
