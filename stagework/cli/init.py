"""`stagework init`."""

import argparse
from pathlib import Path
from typing import Any

from stagework.cli.arguments import add_settings

SUMMARY = "Make a git and DVC project for your own data, tasks and models."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=Path, metavar="DIR", help="the project's folder; no file is overwritten"
    )
    parser.add_argument(
        "--task",
        help="table, text, images, audio, volumes, orchestration or melody (default: by the data)",
    )
    parser.add_argument(
        "--new-task",
        metavar="NAME",
        help="write a small task of your own to custom/tasks/NAME.py, with generated data",
    )
    parser.add_argument(
        "--data",
        metavar="PATH",
        help="a file or folder to copy into data/raw, or a data set's name",
    )
    parser.add_argument(
        "--link",
        action="store_true",
        help="link the data instead of copying it; colleagues then need the same paths",
    )
    parser.add_argument(
        "--encoder",
        metavar="NAME",
        help="a Hugging Face name, a folder to copy, or none (default: one that suits your data)",
    )
    add_settings(parser, "set a key of params.yaml, such as tasks.table.ingest.label=fraud")


def run(**options: Any) -> None:
    from stagework.project.init import make_project

    make_project(**options)
