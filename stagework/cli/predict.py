"""`stagework predict`."""

import argparse
from pathlib import Path
from typing import Any

from stagework.cli.arguments import add_settings

SUMMARY = "Run a trained model on new files. It needs only the model's folder."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", type=Path, metavar="MODEL", help="a folder such as models/current/best"
    )
    parser.add_argument(
        "input",
        type=Path,
        metavar="INPUT",
        nargs="?",
        help="a file, folder or archive; for melody, an optional primer",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        help="a .csv file or a folder (default: print the table; put files in predictions/)",
    )
    add_settings(
        parser, "text: text, text_pair (columns); melody: temperature, length, count, seed, beam"
    )
    parser.add_argument(
        "--trust-code",
        action="store_true",
        help="run the task's or model's own code that the folder carries",
    )


def run(**options: Any) -> None:
    from stagework.inference.writing import write_predictions

    write_predictions(**options)
