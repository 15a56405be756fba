"""Long texts go through the encoder in windows."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import stagework
from stagework.core import paths
from stagework.evaluation.stored_results import StoredResults
from stagework.inputs.text import encoder
from stagework.serving.weights import read_weights
from tests.encoders import use_encoder
from tests.pretrained.test_embedding import EMBED, by_hand, embeddings
from tests.projects import PREPARATION, STAGES, same_weights
from tests.serving.test_export import assert_alike, export

BRISK = {"model": "finetune", "epochs": 1, "batch_size": 8, "lr": 0.003}


def documents(project, **settings):
    """Only the last words tell the label, and they are beyond the first window."""
    rng, endings = np.random.default_rng(0), ["lovely " * 6, "dull " * 6]
    starts = (
        rng.choice(["the", "soup", "was", "very"], size) for size in rng.integers(25, 70, 120)
    )
    rows = (f"{' '.join(start)} {endings[n % 2]},{n % 2}" for n, start in enumerate(starts))
    use_encoder(project, "sentence", **settings)
    project.write("data/raw/reviews.csv", "\n".join(["text,label", *rows]))
    return project


def test_an_embedding_is_the_mean_of_equal_windows_that_each_have_the_prompt(project, capsys):
    use_encoder(project, "sentence", **{"tasks.text.chunk.prompt": "odd "})
    parts = ["very " * 15, "soup " * 15, "the " * 14 + "dull"]
    project.write("data/raw/reviews.csv", f"text,label\n{''.join(parts)},a\nsoup,b\n")
    project.run(*EMBED)
    *windows, short = by_hand("sentence", [[f"odd {part}"] for part in (*parts, "soup")], 24)
    assert np.allclose(embeddings(), [functional.normalize(sum(windows), dim=0), short], atol=2e-5)
    assert "cut short" not in capsys.readouterr().out
    project.set({"tasks.text.chunk.max_windows": 2}).run("pin", "embed")
    assert "1 of 2 texts were cut short, to fit 2 windows of 24" in capsys.readouterr().out


def test_the_end_of_a_long_text_is_learnt_and_predicted(project):
    assert documents(project, model="probe").run(*STAGES).metrics()["accuracy"] == 1
    results = StoredResults.load(paths.DETAILS).results
    table = stagework.load(paths.BEST_MODEL).predict("data/raw/reviews.csv")
    found = table.filter(regex="^p_").iloc[results["example"]]
    assert np.allclose(found, results["probabilities"], atol=1e-3)


def test_fine_tuning_a_few_windows_at_a_time_changes_nothing(project, monkeypatch):
    documents(project, **BRISK, **{"train.optimiser": "sgd"}).run(*PREPARATION, "train")
    path = paths.TRAINED_LAST / "encoder/model.safetensors"
    whole, embed, sizes = read_weights(path), encoder.TextEncoder.embed_sequences, []

    def counted(self, batch):
        sizes.append(torch.numel(batch["ids0"]))
        return embed(self, batch)

    monkeypatch.setattr(encoder.TextEncoder, "embed_sequences", counted)
    monkeypatch.setattr(encoder, "_MOST_TOKENS", 200)
    project.run("train")
    assert max(sizes) <= 200
    assert same_weights(read_weights(path), whole, atol=1e-6)
    assert not same_weights(read_weights(paths.ENCODER / path.name), whole, atol=1e-5)


@pytest.mark.slow
def test_an_export_reads_the_windows_too(project):
    documents(project, **BRISK).run(*STAGES)
    export()
    assert_alike("data/raw/reviews.csv")
