"""Predict one column of a CSV table from the others, which may hold categories and gaps."""

import json
from typing import Literal

import pandas as pd
from torch import nn

from stagework import toolkit


class Ingest(toolkit.LabelSettings):
    label: str = "price"
    label_kind: Literal["class", "multilabel", "number"] = "number"


class Settings(toolkit.TaskSettings):
    recipes = {"mlp": toolkit.Recipe(lr=0.01, batch_size=32, epochs=30)}
    ingest: Ingest


class Reader(toolkit.SupervisedReader):
    def examples(self, source, skips):
        for file in source.files:
            label = self.settings.ingest.label
            table = pd.read_csv(file.path, converters={label: str}, na_values=["?", "inf", "-inf"])
            if label not in table and self.needs_labels:
                raise toolkit.StageworkError(f"{file.name} has no column '{label}' (ingest.label).")
            yield {
                "file": [file.name] * len(table),
                "id": [f"{file.name}:{row + 2}" for row in range(len(table))],
                "label": list(table.pop(label)) if label in table else None,
                "row": [json.dumps(row) for row in table.to_dict("records")],
            }


def features(examples):  # a category becomes a 0/1 column for each of its values
    return pd.get_dummies(pd.DataFrame(map(json.loads, examples["row"])), dtype=float)


class Preprocessor(toolkit.Preprocessor):
    def fit(self, examples, train, held_out):
        x = features(examples.take(train))
        facts = toolkit.fit_labels(examples, train, held_out) | {"columns": list(x)}
        scale = (x.max() - x.min()).replace(0, 1)  # by the deviation, a rare value would be huge
        return toolkit.Normaliser(facts, {"mean": x.mean().values, "scale": scale.values})

    def make_transform(self, normaliser):
        def transform(block):
            x = features(block).reindex(columns=normaliser.facts["columns"], fill_value=0)
            x = ((x - normaliser.arrays["mean"]) / normaliser.arrays["scale"]).fillna(0)
            return {"x": x.to_numpy("float32"), **toolkit.label_columns(block, normaliser.facts)}

        return transform


class Mlp(nn.Sequential):
    def forward(self, batch):
        return super().forward(batch["x"])


class Learner(toolkit.SupervisedLearner):
    def build(self, model):
        inputs = len(self.normaliser.facts["columns"])
        return Mlp(nn.Linear(inputs, 64), nn.ReLU(), self.target.head(64))

    def inputs(self, chunks, rows, rng):
        return {"x": chunks.take("x", rows)}
