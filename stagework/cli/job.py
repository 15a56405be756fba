"""`stagework job`."""

import argparse
from typing import Any

SUMMARY = "Run a command under a scheduler. It exits with 75 if the work is paused, not finished."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words", nargs=argparse.REMAINDER, metavar="COMMAND", help="such as: dvc repro"
    )


def run(**options: Any) -> None:
    from stagework.project.job import run_job

    run_job(**options)
