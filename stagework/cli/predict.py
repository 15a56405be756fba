"""`stagework predict`."""

import argparse
from pathlib import Path
from typing import Any

from stagework.cli.arguments import add_model, add_settings, positive

SUMMARY = "Run a trained model on new files. It needs only the model's folder."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_input_arguments(parser)


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that an export's `predict.py` shares with this command."""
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
        help="a .csv, .parquet, .jsonl or .xlsx file, or a folder "
        "(default: print the table; put files in predictions/)",
    )
    parser.add_argument(
        "--format",
        choices=["label-studio"],
        help="write -o NAME.json as tasks with pre-annotations, the least confident first",
    )
    parser.add_argument(
        "--question",
        default="label",
        metavar="NAME",
        help="for label-studio, the name of the project's <Choices> or <Number> (default: label)",
    )
    add_settings(
        parser,
        "set an option of the task. text: the columns text and text_pair; "
        "melody: temperature, length, count, seed, beam; orchestration: instruments",
    )
    parser.add_argument(
        "--keep",
        action="append",
        metavar="COLUMN",
        help="copy this column of the input; repeat it for more. Ids come along by themselves",
    )
    parser.add_argument(
        "--explain",
        action="store_true",
        help="add each answer's reasons: columns, words or a heat map",
    )
    parser.add_argument(
        "--confidence", action="store_true", help="add the probability that each label is right"
    )
    parser.add_argument("--top-k", type=positive, metavar="K", help="add the K likeliest labels")
    parser.add_argument(
        "--abstain",
        type=float,
        metavar="ACCURACY",
        help="leave unsure inputs unlabelled, so that the rest reach this accuracy, such as 0.98",
    )


def run(model: Path, trust_code: bool, **options: Any) -> None:
    from stagework.serving.answer_tables import write_predictions
    from stagework.serving.loading import load_model

    write_predictions(load_model(model, trust_code).predict_blocks, **options)
