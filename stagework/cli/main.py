"""Parse the command line. A command imports its libraries only when it runs, so help is quick."""

import argparse
import io
import sys
from collections.abc import Sequence

from stagework.cli import (
    compare,
    ensemble,
    export,
    grid,
    init,
    job,
    predict,
    profile,
    score,
    serve,
    summary,
    tune,
    upgrade,
    watch,
)
from stagework.core.cores import keep_to_quota, limit_busy_waiting
from stagework.core.errors import explained
from stagework.version import __version__

_COMMANDS = {
    "init": init,
    "upgrade": upgrade,
    "compare": compare,
    "grid": grid,
    "summary": summary,
    "tune": tune,
    "predict": predict,
    "score": score,
    "serve": serve,
    "ensemble": ensemble,
    "export": export,
    "job": job,
    "watch": watch,
    "profile": profile,
}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="stagework",
        description="Set up projects, compare runs and use trained models. 'dvc repro' trains.",
    )
    parser.add_argument("--version", action="version", version=f"stagework {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.SUMMARY, description=module.SUMMARY)
        )
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    options = vars(build_parser().parse_args(arguments))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for terminals that are not UTF-8
    keep_to_quota()
    limit_busy_waiting()
    with explained():
        _COMMANDS[options.pop("command")].run(**options)
