"""`stagework compare`."""

import argparse
from typing import Any

from stagework.cli.arguments import add_format, positive

SUMMARY = "Test whether two runs differ significantly, given the test sample and the seeds."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="a branch, commit or experiment")
    parser.add_argument(
        "b", metavar="B", nargs="?", default="workspace", help="the other one (default: workspace)"
    )
    parser.add_argument(
        "--seeds",
        type=positive,
        metavar="N",
        help="first train more seeds, as experiments, until A and B each have N",
    )
    parser.add_argument(
        "--measure", action="append", default=[], help="compare only this measure; repeatable"
    )
    parser.add_argument(
        "--examples",
        type=positive,
        help="how many fixed and broken examples to list (default: 10, or 0 in Markdown)",
    )
    parser.add_argument(
        "--fail-if-worse",
        action="store_true",
        help="exit with 3 if B is worse on the headline measure, or on any --measure",
    )
    add_format(parser)


def run(**options: Any) -> None:
    from stagework.experiments.compare import compare_revisions

    compare_revisions(**options)
