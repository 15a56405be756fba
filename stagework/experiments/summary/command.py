"""Gather the runs, rank them and show the result."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

from stagework.core.errors import StageworkError
from stagework.core.log import say
from stagework.experiments.summary.curves import draw_curves
from stagework.experiments.summary.formats import show_rankings
from stagework.experiments.summary.ranking import rank
from stagework.experiments.summary.rows import group_runs
from stagework.experiments.summary.runs import read_runs


def summarise(
    revisions: list[str], all_commits: bool, measure: list[str], format: str, curves: Path | None
) -> None:
    if curves and curves.suffix.lower() != ".pdf":
        raise StageworkError(f"--curves: {curves} should end in .pdf.")
    with redirect_stdout(sys.stderr):  # keep stdout for the table, which may be piped
        if not (tables := group_runs(read_runs(revisions, all_commits), not measure)):
            raise StageworkError(
                "there are no results to show. Make some with 'stagework grid -S seed=0,1,2'."
            )
        if len(tables) > 1:
            say(f"There are {len(tables)} tables, since the test examples or the headlines differ.")
        rankings = [rank(rows, measure) for rows in tables]
    show_rankings(rankings, format)
    if curves:
        with redirect_stdout(sys.stderr):
            names = [ranking["measure"] for ranking in rankings]
            draw_curves(curves, list(zip(tables, names, strict=True)))
            say(f"Drew the learning curves in {curves}.")
