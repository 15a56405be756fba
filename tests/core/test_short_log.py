"""The default log stays short however many classes and epochs there are."""

import numpy as np

from tests.encoders import FILLERS, SUBJECTS, use_encoder
from tests.projects import STAGES

CLASSES = [f"question_about_the_topic_number_{number}" for number in range(77)]
EPOCHS = 6


def test_the_log_is_short_unless_verbose(project, monkeypatch, capsys):
    settings = {"epochs": EPOCHS, "train.early_stopping": "none", "batch_size": 256}
    use_encoder(project, "bert", model="finetune", **settings)
    rng, words = np.random.default_rng(0), [*SUBJECTS, *FILLERS]
    rows = (f"{' '.join(rng.choice(words, 6))},{label}\n" for label in CLASSES * 10)
    project.write("data/raw/reviews.csv", "text,label\n" + "".join(rows))
    capsys.readouterr()

    monkeypatch.delenv("STAGEWORK_VERBOSE")
    project.run(*STAGES)
    short = capsys.readouterr().out
    lines = short.splitlines()
    assert sum(-(-len(line) // 100) for line in lines) <= 40, short
    assert max(map(len, lines)) <= 200, short
    for wanted in ("Split 770 examples at random", "77 labels", "train.early_stopping=none"):
        assert wanted in short
    assert "baseline: test accuracy" in short
    assert "stagework predict models/current/best" in lines[-1]
    report = (project.root / "reports/report.html").read_text()
    for wanted in (*CLASSES, "train.patience", "The linear baseline is", "Split 770 examples"):
        assert wanted in report

    monkeypatch.setenv("STAGEWORK_VERBOSE", "1")
    project.run("normalise", "train", "evaluate")
    verbose = capsys.readouterr().out
    for hidden in ("patience=5", "parameters", "Epoch 3 ", "The linear baseline is"):
        assert hidden in verbose
        assert hidden not in short
    assert all(f"'{label}'" in verbose for label in CLASSES)
    assert verbose.count("Epoch ") == EPOCHS + 1
    tables = [log[log.index("\nmeasure ") :] for log in (short, verbose)]
    assert tables[0].count("\n") < tables[1].count("\n")
