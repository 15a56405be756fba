"""Arguments that several commands take."""

import argparse
from pathlib import Path


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def add_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--format",
        choices=["table", "markdown", "json"],
        default="table",
        help="the output format (default: %(default)s)",
    )


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", type=Path, metavar="MODEL", help="a model's folder, such as models/current/best"
    )
    add_trust(parser)


def add_trust(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trust-code",
        action="store_true",
        help="allow the custom Python code in the model's folder to run",
    )


def add_settings(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument(
        "-S", "--set", dest="settings", metavar="KEY=VALUE", action="append", default=[], help=help
    )
