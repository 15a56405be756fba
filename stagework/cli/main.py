"""Parsing the command line. A command's module is imported only when it runs."""

import argparse
import importlib
import io
import sys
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
        description="Tools beside the pipeline, which 'dvc repro' runs.",
    )
    parser.add_argument("--version", action="version", version=f"stagework {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    def add_format(parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--format",
            choices=["table", "markdown", "json"],
            default="table",
            help="(default: %(default)s)",
        )

    init = command("init", "Make a git and DVC project for your own data, tasks and models.")
    init.add_argument(
        "folder", type=Path, metavar="DIR", help="where; nothing in it is overwritten"
    )
    init.add_argument("--task", help="orchestration (the default), text, melody, images or volumes")
    init.add_argument(
        "--data", metavar="PATH", help="a file or folder to copy into data/raw, or a set's name"
    )

    compare = command("compare", "Say whether two runs really differ on the test split.")
    compare.add_argument("a", metavar="A", help="a branch, commit or experiment")
    compare.add_argument(
        "b", metavar="B", nargs="?", default="workspace", help="another (default: the workspace)"
    )
    compare.add_argument(
        "--measure", action="append", default=[], help="compare just this one; may be repeated"
    )
    compare.add_argument(
        "--examples",
        type=_positive,
        default=10,
        help="fixed and broken ones to list (default: %(default)s)",
    )
    compare.add_argument(
        "--fail-if-worse",
        action="store_true",
        help="exit with 3 if B is worse on the headline measure, or on any --measure",
    )
    add_format(compare)

    summary = command("summary", "Rank this commit's experiments, with seeds and folds averaged.")
    summary.add_argument(
        "--all-commits", action="store_true", help="take every commit's experiments"
    )
    add_format(summary)

    predict = command(
        "predict", "Run a trained model on new files. It needs only the model's folder."
    )
    predict.add_argument(
        "model", type=Path, metavar="MODEL", help="a folder such as models/current/best"
    )
    predict.add_argument(
        "input",
        type=Path,
        metavar="INPUT",
        nargs="?",
        help="a file, folder or archive; for melody, an optional primer",
    )
    predict.add_argument(
        "-o",
        "--output",
        type=Path,
        help="a .csv file or a folder (default: print the table; put files in predictions/)",
    )
    predict.add_argument(
        "-S",
        "--set",
        dest="settings",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="text: text, text_pair (columns); melody: temperature, length, count, seed, beam",
    )
    predict.add_argument(
        "--trust-code",
        action="store_true",
        help="run the task's or model's own code that the folder carries",
    )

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
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal that lacks a letter
    with explained():
        importlib.import_module(f"stagework.cli.{options.pop('command')}").main(**options)
