"""`stagework upgrade`."""

import argparse
from typing import Any

SUMMARY = "Bring a project's pipeline files up to date. Your settings and your own stages stay."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="only show what would change")


def run(**options: Any) -> None:
    from stagework.project.upgrade import upgrade

    upgrade(**options)
