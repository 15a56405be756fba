"""`stagework score`."""

import argparse
from pathlib import Path
from typing import Any

from stagework.cli.arguments import add_format, add_model, add_settings

SUMMARY = "Measure a trained model on new labelled data. It needs only the model's folder."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "input", type=Path, metavar="INPUT", help="a file, folder or archive, as for training"
    )
    parser.add_argument(
        "--against", type=Path, metavar="MODEL", help="compare it with this other model"
    )
    parser.add_argument("--report", type=Path, metavar="FILE", help="also write the HTML report")
    add_settings(parser, "set a key of the task's ingest section, such as label=Stars")
    add_format(parser)


def run(**options: Any) -> None:
    from stagework.serving.score import score_model

    score_model(**options)
