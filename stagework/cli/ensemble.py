"""`stagework ensemble`."""

import argparse
from pathlib import Path
from typing import Any

from stagework.cli.arguments import add_trust

SUMMARY = "Combine the models of several folds or seeds into an ensemble."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "members",
        metavar="MODEL",
        nargs="*",
        help="a model's folder, an experiment or a branch "
        "(default: this commit's experiments that differ only in seed or fold)",
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", required=True, help="a new folder"
    )
    add_trust(parser)


def run(**options: Any) -> None:
    from stagework.experiments.make_ensemble import make_ensemble

    make_ensemble(**options)
