"""`stagework grid`."""

import argparse
from typing import Any

from stagework.cli.arguments import add_settings

SUMMARY = "Run every combination of some settings, seeds and folds that has not been run yet."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, "values to combine, such as seed=0,1,2, or one value for all runs")
    parser.add_argument(
        "--from",
        dest="revision",
        default="workspace",
        metavar="REVISION",
        help="the branch, commit or experiment whose code and other settings are used "
        "(default: the workspace)",
    )


def run(**options: Any) -> None:
    from stagework.experiments.grid import run_grid

    run_grid(**options)
