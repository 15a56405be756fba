"""`stagework compare`."""

import argparse
from typing import Any

from stagework.cli.arguments import add_format, positive

SUMMARY = "Say whether two runs really differ, given the test sample and the seeds."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="a branch, commit or experiment")
    parser.add_argument(
        "b", metavar="B", nargs="?", default="workspace", help="another (default: the workspace)"
    )
    parser.add_argument(
        "--seeds",
        type=positive,
        metavar="N",
        help="first train each side's missing seeds, as experiments, until it has N",
    )
    parser.add_argument(
        "--measure", action="append", default=[], help="compare just this one; may be repeated"
    )
    parser.add_argument(
        "--examples",
        type=positive,
        help="fixed and broken ones to list (default: 10, and none in Markdown, which gets posted)",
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
