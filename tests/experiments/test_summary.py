"""The table's rows, tests and formats, on made-up runs."""

import csv
import io
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from stagework.config.settings import flattened
from stagework.config.train import OptimiserSettings
from stagework.evaluation import verdicts
from stagework.evaluation.measures import mean
from stagework.evaluation.stored_results import StoredResults
from stagework.experiments.summary.curves import band
from stagework.experiments.summary.formats import show_rankings
from stagework.experiments.summary.ranking import rank
from stagework.experiments.summary.rows import group_runs
from stagework.experiments.summary.runs import CODE, Run
from stagework.store.columns import Table

COUNT = 200


def results(values):
    return Table({"example": np.arange(COUNT), "right": values})


def run(level, seed=0, fold=None, code="a", ids="", noise=0.01, **settings):
    """A run whose measure is about `level`."""
    rng = np.random.default_rng([seed, fold or 0, int(level * 1e4)])
    values = level + rng.normal(0, noise) + rng.normal(0, 0.05, COUNT)
    examples = {"id": [f"{ids}{fold}:{n}" for n in range(COUNT)], "group": np.arange(COUNT)}
    recipe = {"task": "t", "data": "data/raw/d", "model": "m", "split.folds": 5, **settings}
    record, measures = StoredResults(results(values), Table(examples)), {"right": mean("right")}
    tested = verdicts.TestedRun(
        "", record, measures, (), recipe | {"seed": seed, "fold": fold}, "right"
    )
    card, floor = {"headline": {"name": "right"}}, np.full(COUNT, 0.25)
    return Run(
        f"{level}-{seed}-{fold}",
        *(tested, recipe | {CODE: code}, settings, card, {"right": level}),
        *({"floor": {"right": 0.25}}, {"floor": results(floor)}, pd.DataFrame()),
    )


def rankings(runs):
    return [rank(rows, []) for rows in group_runs(runs, True)]


def value(made):
    return made.tested.record.results["right"].mean()


def bold(ranking):
    rows = (*ranking["groups"], *ranking["baselines"])
    return {row["name"] for row in rows if row["measures"]["right"]["bold"]}


def test_rows_are_named_averaged_and_bold_unless_they_are_clearly_worse():
    levels = {0: 0.6, 1: 0.8, 2: 0.801}
    runs = [run(levels[n], seed, **{"custom.focal.gamma": n}) for n in levels for seed in range(3)]
    (ranking,) = rankings([*runs, runs[0]])  # a run that two revisions hold
    assert [row["name"] for row in ranking["groups"]] == ["gamma=2", "gamma=1", "gamma=0"]
    worst, values = ranking["groups"][-1], list(map(value, runs[:3]))
    assert worst["test"] == pytest.approx(
        {"mean": np.mean(values), "deviation": np.std(values, ddof=1)}
    )
    assert len(worst["experiments"]) == 3
    assert [(row["name"], row["test"]["mean"]) for row in ranking["baselines"]] == [
        ("baseline floor", 0.25)
    ]
    assert bold(ranking) == {"gamma=1", "gamma=2"}
    assert not ranking["missing"]
    assert "on d (t): one split with 200 test examples" in ranking["caption"]
    assert "seeds 0, 1, 2" in ranking["caption"]


def test_one_seed_cannot_tell_two_models_apart_but_tells_a_baseline():
    (ranking,) = rankings([run(0.9, lr=1), run(0.5, lr=2)])
    assert bold(ranking) == {"lr=1", "lr=2"}
    assert "-S seed=0,1,2" in ranking["notes"][0]


def test_folds_get_the_corrected_t_test_and_holms_correction():
    best, near, far = ([run(n, fold=fold, lr=n) for fold in range(5)] for n in (0.8, 0.79, 0.76))
    (ranking,) = rankings([*best, *near, *far])
    raw = []
    for others in (near, far):
        plain = stats.ttest_rel(list(map(value, best)), list(map(value, others))).statistic
        raw.append(2 * stats.t.sf(abs(plain) / np.sqrt(1 + 5 / 4), 4))
    found = [row["measures"]["right"]["p_value"] for row in ranking["groups"]]
    assert found == [None, pytest.approx(raw[0]), pytest.approx(2 * raw[1])]


def test_two_folds_tell_a_baseline_and_a_tie_goes_to_the_row_with_more_runs():
    (ranking,) = rankings([run(0.4, fold=fold, noise=0.05, lr=1) for fold in range(2)])
    assert bold(ranking) == {"model=m"}
    twins = [
        replace(
            made := run(0.9, lr=2),
            name=str(n),
            tested=replace(made.tested, settings=made.tested.settings | {"seed": n}),
        )
        for n in range(2)
    ]
    assert bold(rankings([run(0.9, lr=1), *twins, run(0.5, lr=3)])[0]) == {"lr=1", "lr=2"}


def test_an_optimiser_and_a_schedule_are_named_with_their_arguments():
    def named(optimiser, schedule):
        entry = OptimiserSettings.model_validate(optimiser).model_dump()
        return run(
            0.5, **flattened({"tasks.t.train": {"optimiser": [entry], "schedule": schedule}})
        )

    runs = [
        named("adamw", "cosine"),
        named({"name": "lion", "betas": [0.9, 0.95]}, {"name": "StepLR", "step_size": 2}),
    ]
    assert [row["name"] for row in rankings(runs)[0]["groups"]] == [
        "optimiser=adamw, schedule=cosine",
        "optimiser=lion(betas=[0.9, 0.95]), schedule=StepLR(step_size=2)",
    ]


def test_rows_are_ranked_only_on_the_folds_that_they_share():
    both, one = [run(0.7, fold=0, lr=1), run(0.99, fold=1, lr=1)], run(0.8, fold=0, lr=2)
    (ranking,) = rankings([*both, one])
    assert [row["test"]["mean"] for row in ranking["groups"]] == [value(one), value(both[0])]
    assert ranking["groups"][1]["not_counted"] == [both[1].name]
    assert both[1].name in ranking["notes"][0]
    (missing,) = ranking["missing"]
    assert missing["command"] == f"stagework grid --from {one.name} -S seed=0 -S fold=1"
    (apart,) = rankings([both[1], one])
    assert not bold(apart)
    assert "not ranked" in apart["notes"][0]


def test_other_code_is_another_row_and_other_test_examples_another_table():
    (ranking,) = rankings([run(0.8), run(0.7, seed=1, code="b")])
    assert [row["name"] for row in ranking["groups"]] == ["code=a", "code=b"]
    assert len(rankings([run(0.8, lr=1), run(0.8, lr=2, ids="new"), run(0.8, fold=0, lr=1)])) == 3


NASTY = "a_b & 50% #1 $x^2 {y} ~\\input <|> é ø 猫 ą"


def shown(style, capsys):
    names = {0.9: NASTY, 0.5: "[*"}
    runs = [run(n, seed, **{"=x": names[n]}) for n in names for seed in range(3)]
    show_rankings(rankings(runs), style)
    return capsys.readouterr().out


def test_names_stay_text_in_every_format(capsys):
    first = next(csv.DictReader(io.StringIO(shown("csv", capsys))))
    assert (first["settings"], first["bold"], first["runs"]) == (f"'=x={NASTY}", "True", "3")
    best = next(line for line in shown("markdown", capsys).splitlines() if "a_b" in line)
    assert best.count(" | ") == 3
    assert best.count("**") == 2
    escaped = (
        r"=x=a\_b \& 50\% \#1 \$x\textasciicircum{}2 \{y\} \textasciitilde{}\textbackslash{}input "
        r"\textless{}\textbar{}\textgreater{} é ø U+732B U+0105 & 3 & "
    )
    assert escaped in (latex := shown("latex", capsys))
    assert (latex.count(r"\textbf"), latex.count(r"\midrule")) == (1, 2)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="it needs TeX")
def test_the_latex_compiles(capsys, tmp_path):
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{start}\n{shown('latex', capsys)}\\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0
    assert "Overfull" not in (tmp_path / "paper.log").read_text("latin-1")


def test_a_band_ends_with_the_shortest_run():
    long = pd.DataFrame({"epoch": [0, 1, 2, 3], "loss": [None, 4, 2, 0]})
    epochs, middle, deviation = band(
        [long, pd.DataFrame({"epoch": [1, 2], "loss": [6, 2]})], "loss"
    )
    assert (list(epochs), list(middle)) == ([1, 2], [5, 2])
    assert deviation == pytest.approx([2**0.5, 0])
