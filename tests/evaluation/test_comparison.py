"""Comparing runs whose results are made up."""

import re
from dataclasses import replace

import numpy as np
import pytest

from stagework.core.errors import StageworkError
from stagework.evaluation import verdicts
from stagework.evaluation.measures import mean
from stagework.evaluation.stored_results import StoredResults
from stagework.evaluation.verdict_text import show_comparison
from stagework.store.columns import Table


def run(name, errors, texts=None, trained_on=(), labels=None, seed=0, epochs=None):
    texts = list(map(str, range(len(errors)) if texts is None else texts))
    ids = [f"{name}:{row}" for row in range(len(texts))]
    examples = Table(
        {"id": ids, "group": texts, "text": texts, "label": labels or ["a"] * len(ids)}
    )
    results = Table({"example": np.arange(len(ids)), "error": np.array(errors, float)})
    seen = np.isin(texts, list(map(str, trained_on)))
    record = StoredResults.of(
        results, examples, -results["error"], ["text"], {}, np.arange(len(ids))
    )
    record.examples.columns["trained_on"] = seen  # as stored results can have it
    settings = {"task": "text", "data": name, "seed": seed, "epochs": epochs}
    measures = {"mae": mean("error", maximise=False)}
    return verdicts.TestedRun(name, record, measures, ["mae"], settings, "absolute error")


def test_only_examples_that_both_tested_and_neither_trained_on_count():
    old = run("old", np.arange(30), trained_on=[12])
    texts = np.arange(45, 9, -1)
    labels = ["corrected" if text == 11 else "a" for text in texts]
    comparison = verdicts.compare([old], [run("new", texts + 2, texts, [13], labels)])
    assert comparison["examples"] == {
        "a": 30,
        "b": 36,
        "shared": 19,
        "trained_on": 2,
        "compared": 17,
    }
    row = comparison["measures"]["mae"]
    assert (row["a"], row["difference"]) == pytest.approx((np.mean([10, *range(14, 30)]), 2))
    assert "the 17 test examples that both share" in comparison["notes"][0]


def test_copies_are_paired_one_to_one():
    comparison = verdicts.compare([run("a", [1] * 4, "xxxy")], [run("b", [1] * 3, "yxx")])
    assert comparison["examples"]["compared"] == 3


def test_runs_that_share_nothing_or_trained_on_all_that_they_share_are_refused():
    with pytest.raises(StageworkError, match="They share none"):
        verdicts.compare([run("a", [1, 2])], [run("b", [1, 2], "xy")])
    with pytest.raises(StageworkError, match=r"each of the 2 examples .* also trained on"):
        verdicts.compare([run("a", [1, 2], trained_on=[0, 1])], [run("b", [1, 2])])


def test_one_seed_of_a_random_model_gives_no_verdict_but_the_command_for_one():
    errors = np.random.default_rng(0).random(50)
    first, second = run("my a", errors, epochs=3), run("b", errors * 2, epochs=4)
    comparison = verdicts.compare([first], [second])
    assert {row["verdict"] for row in comparison["measures"].values()} == {"cannot tell"}
    assert "stagework compare 'my a' b --seeds 3" in comparison["notes"][1]
    floor = replace(second, is_baseline=True)
    assert verdicts.compare([first], [floor])["measures"]["mae"]["verdict"] == "worse"


def test_a_differences_interval_stays_inside_what_the_measure_allows():
    share = {"mae": replace(mean("error"), is_share=True)}
    a, b = (replace(run(n, e), measures=share) for n, e in (("a", [1] * 4), ("b", [0, 0, 0, 1])))
    row = verdicts.compare([a], [b])["measures"]["mae"]
    assert (row["low"], row["difference"]) == (-1, -0.75)


def test_a_seed_alone_is_never_better_or_worse():
    errors = np.random.default_rng(0).random(50)
    sides = [run("a", errors)], [run("b", errors * 2, seed=1)]
    assert verdicts.compare(*sides)["summary"].startswith("b is worse than a: mae")
    comparison = verdicts.compare(*sides, about="seed")
    assert comparison["measures"]["mae"]["verdict"] == "cannot tell"
    assert "differ only in the seed" in comparison["summary"]


@pytest.mark.parametrize(
    ("seeds", "seed_effect", "taste", "said"),
    [
        (1, 0, 1, "More test data would help, and more seeds would not"),
        (3, 1, 0, "covers the test sample and the variance.*More seeds would help most"),
        (3, 0.001, 1, "More test data would help most"),
    ],
)
def test_when_it_cannot_tell_it_says_what_would_help(seeds, seed_effect, taste, said):
    rng = np.random.default_rng(0)
    errors, liking = 9 + rng.random(40), taste * np.resize([1, -1], 40)
    a, b = (
        [run(name, errors + offset + seed_effect * seed, seed=seed) for seed in range(seeds)]
        for name, offset in (("a", 0), ("b", liking))
    )
    comparison = verdicts.compare(a, b)
    row, notes = comparison["measures"]["mae"], " ".join(comparison["notes"])
    assert re.search(said, notes)
    assert f"detectable difference is {row['high'] - row['difference']:.4f}" in notes


def test_the_verdict_comes_first_and_no_error_is_shown_negated(capsys):
    errors = 1 + np.random.default_rng(0).random(50)
    show_comparison(verdicts.compare([run("a", errors)], [run("b", errors / 2)]), "table")
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("b is better than a: mae")
    assert f"{errors.max():.4f}  " in (
        fixed := next(line for line in lines if line.startswith("b:"))
    )
    assert "-" not in fixed
