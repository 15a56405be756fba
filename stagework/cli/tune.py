"""`stagework tune`."""

import argparse
from typing import Any

from stagework.cli.arguments import add_format, add_settings, positive
from stagework.core.errors import require_extra

SUMMARY = "Search for better settings on the validation split. The trials are DVC experiments."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trials",
        type=positive,
        default=20,
        metavar="N",
        help="the total number of trials, counting those already finished (default: %(default)s)",
    )
    add_settings(
        parser,
        "a range such as lr=1e-4..1e-2, choices such as batch_size=16,32, or one fixed value "
        "(default: a space that suits the model)",
    )
    add_format(parser)


def run(**options: Any) -> None:
    require_extra("tune")
    from stagework.experiments.tune.trials import tune

    tune(**options)
