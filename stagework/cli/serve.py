"""`stagework serve`."""

import argparse
from pathlib import Path
from typing import Any

from stagework.cli.arguments import add_trust, positive
from stagework.core.errors import require_extra

SUMMARY = "Answer HTTP requests with a trained model or an export."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", type=Path, metavar="MODEL", help="a model's folder, an ensemble or an export"
    )
    add_trust(parser)
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="the address to listen on. Beyond this machine, set STAGEWORK_TOKEN "
        "(default: %(default)s)",
    )
    parser.add_argument(
        "--port", type=int, default=8000, help="0 takes a free one (default: %(default)s)"
    )
    for flag, default, what in (("--max-rows", 1000, "records"), ("--max-mb", 32, "megabytes")):
        help = f"the most {what} in a request (default: %(default)s)"
        parser.add_argument(flag, type=positive, default=default, metavar="N", help=help)


def run(**options: Any) -> None:
    require_extra("serve")
    from stagework.serving.server.run import serve

    serve(**options)
