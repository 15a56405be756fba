"""Parsing the command line. A command's module is imported only when it runs."""

import argparse
import importlib
from collections.abc import Sequence
from pathlib import Path

from stagework import __version__
from stagework.core.errors import explained


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="stagework",
        description="Tools beside the pipeline, which 'dvc repro' runs. Use them in the project's root.",
    )
    parser.add_argument("--version", action="version", version=f"stagework {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    watch = command("watch", "Validate each new checkpoint of a running training, until it ends.")
    watch.add_argument(
        "run",
        nargs="?",
        default="",
        help="a folder's name in .stagework/runs, if several are running",
    )

    profile = command("profile", "Write a Chrome trace of a few training steps.")
    profile.add_argument(
        "--steps", type=_positive, default=5, help="steps to record (default: %(default)s)"
    )
    profile.add_argument(
        "--output",
        type=Path,
        default=Path(".stagework/trace.json"),
        help="where to write it (default: %(default)s)",
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    options = vars(build_parser().parse_args(arguments))
    with explained():
        importlib.import_module(f"stagework.cli.{options.pop('command')}").main(**options)
