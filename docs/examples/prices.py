"""Regression on a CSV table: predict the column `target` from all the others."""

import numpy as np
import pandas as pd
from torch import nn

from stagework import toolkit


class Ingest(toolkit.IngestSettings):
    target: str = "price"


class Settings(toolkit.TaskSettings):
    recipes = {"mlp": toolkit.Recipe(lr=0.01, batch_size=32, epochs=30)}
    ingest: Ingest


class Reader(toolkit.Reader):
    def read(self, source, skips):
        for file in source.files:
            table = pd.read_csv(file.path)
            yield {
                "file": [file.name] * len(table),
                "id": [f"{file.name}:{row + 2}" for row in range(len(table))],
                "y": table.pop(self.settings.ingest.target).to_numpy(np.float32),
                "x": table.to_numpy(np.float32),
            }


class Preprocessor(toolkit.Preprocessor):
    def fit(self, examples, train, held_out):
        x, y = examples["x"][train], examples["y"][train]
        facts = {"y_mean": float(y.mean()), "y_scale": float(y.std())}
        return toolkit.Normaliser(facts, {"mean": x.mean(0), "scale": x.std(0) + 1e-6})

    def make_transform(self, normaliser):
        mean, scale = normaliser.arrays["mean"], normaliser.arrays["scale"]
        return lambda block: {"x": (block["x"] - mean) / scale, "y": block["y"]}


class Mlp(nn.Module):
    def __init__(self, normaliser):
        super().__init__()
        self.mean, self.scale = normaliser.facts["y_mean"], normaliser.facts["y_scale"]
        inputs = len(normaliser.arrays["mean"])
        self.layers = nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, batch):
        return self.layers(batch["x"])[:, 0] * self.scale + self.mean


class Learner(toolkit.Learner):
    def build(self, model):
        return Mlp(self.normaliser)

    def batch(self, chunks, rows, rng):
        return {"x": chunks.take("x", rows), "y": chunks.take("y", rows)}

    def objectives(self):
        scale = self.normaliser.facts["y_scale"]
        return {"mse": toolkit.Objective(lambda guess, batch: ((guess - batch["y"]) / scale) ** 2)}

    def score(self, model, outputs, batch):
        return {"error": (outputs - batch["y"]).abs()}

    def measures(self):
        rmse = toolkit.Measure(lambda rows: np.sqrt(np.mean(rows["error"] ** 2)), maximise=False)
        return {"rmse": rmse, "mae": toolkit.mean("error", maximise=False)}
