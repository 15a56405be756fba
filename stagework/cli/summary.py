"""`stagework summary`."""

import argparse
from pathlib import Path
from typing import Any

SUMMARY = "Tabulate experiments, branches and the workspace, with seeds and folds averaged."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "revisions",
        nargs="*",
        metavar="REVISION",
        help="a branch or commit with its experiments, one experiment, or workspace "
        "(default: every branch, and the workspace)",
    )
    parser.add_argument(
        "--all-commits", action="store_true", help="include every commit's experiments"
    )
    parser.add_argument(
        "--measure",
        action="append",
        default=[],
        metavar="NAME",
        help="a measure to show; repeat it for more columns (default: the headline)",
    )
    parser.add_argument(
        "--format",
        choices=["text", "table", "markdown", "csv", "latex", "json"],
        default="text",
        help="the output format, where table is the same as text (default: %(default)s)",
    )
    parser.add_argument(
        "--curves", type=Path, metavar="FILE.pdf", help="also draw the learning curves"
    )


def run(**options: Any) -> None:
    from stagework.experiments.summary.command import summarise

    summarise(**options)
