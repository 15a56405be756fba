"""A task written against format version 1. It uses all that the toolkit offered then.

Never edit it: it stands for a user's program. Each line of its input is a level and then noisy
readings of that level.
"""

import numpy as np
import torch
from torch import nn

from stagework.toolkit import (
    Encoder,
    IngestSettings,
    Learner,
    Measure,
    Normaliser,
    Objective,
    Predictor,
    Reader,
    Recipe,
    Reporter,
    Section,
    StageworkError,
    TaskSettings,
    TrainSettings,
    mean,
)


class Ingest(IngestSettings):
    separator: str = ","


class Chunk(Section):
    most_readings: int = 6


class Model(Section):
    hidden: int = 4


class Train(TrainSettings):
    noise: float = 0.05
    gain: float = 1.0


class Settings(TaskSettings):
    default_data = "toy"
    recipes = {"pooled": Recipe(lr=0.02, batch_size=16, epochs=3), "middle": Recipe()}

    ingest: Ingest
    chunk: Chunk
    model: Model
    train: Train


class Reader(Reader):
    def write_toy(self, folder):
        rng = np.random.default_rng(0)
        lines = [
            ",".join(f"{value:.3f}" for value in [level, *rng.normal(level, 0.3, size)])
            for level, size in zip(rng.uniform(0, 5, 160), rng.integers(1, 9, 160), strict=True)
        ]
        (folder / "signals.csv").write_text("\n".join([*lines, "no,numbers"]) + "\n")
        (folder / "notes.txt").write_text("not data\n")

    def read(self, source, skips):
        for file in source.files:
            if file.ending != ".csv":
                skips.left_out(file.name, "not a table")
                continue
            for line, text in enumerate(file.path.read_text().splitlines(), 1):
                try:
                    values = np.array(text.split(self.settings.ingest.separator), np.float32)
                except ValueError:
                    skips.bad(file.name, "not numbers", line)
                    continue
                name = f"{file.name}:{line}"
                yield {
                    "file": [file.name],
                    "id": [name],
                    "group": [str(line // 2)],
                    "stratum": [str(int(values[0]))],
                    "fingerprint": [line],
                    "text": [text],
                    "level": values[:1],
                    "readings": [values[1:]],
                }
        self.meta["unit"] = "volt"


class Encoder(Encoder):
    shortened = 0

    def fit(self, examples, train, held_out):
        if not len(held_out):
            raise StageworkError("nothing is held out.")
        readings = np.concatenate([examples["readings"][row] for row in train])
        facts = {"unit": examples.meta["unit"], "separator": self.settings.ingest.separator}
        return Normaliser(facts, {"scale": readings.std(keepdims=True)})

    def encoding(self, normaliser):
        most, scale = self.settings.chunk.most_readings, normaliser.arrays["scale"]

        def encode(block):
            self.shortened += int((block["readings"].lengths > most).sum())
            rows = [block["readings"][row][:most] / scale for row in range(len(block))]
            return {"readings": rows, "level": block["level"]}

        return encode

    def notes(self):
        return [f"{self.shortened} signals shortened"]


class Middle(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.zeros(()))

    def forward(self, batch):
        return self.level.expand(len(batch["mean"]))


class Pooled(nn.Sequential):
    def forward(self, batch):
        return super().forward(batch["mean"][:, None])[:, 0]


class Learner(Learner):
    score_batch_size = 7
    baselines = ("middle",)
    monitor = "mae"

    def build(self, model):
        if model == "middle":
            return Middle()
        hidden = self.settings.model.hidden
        return Pooled(nn.Linear(1, hidden), nn.Dropout(0.1), nn.Linear(hidden, 1))

    def prepare(self, model, train):
        if isinstance(model, Middle):
            model.level.fill_(float(train["level"].mean()))

    def rows(self, table):
        return np.flatnonzero(table["readings"].lengths > 1)

    def lengths(self, table):
        return table["readings"].lengths

    def chances(self, table):
        return 1 + table["level"].astype(np.float64)

    def batch(self, chunks, rows, draws):
        column = chunks.table["readings"]
        totals = np.add.reduceat(column.values, column.offsets[:-1])
        means = (totals / column.lengths)[rows] * self.settings.train.gain
        if draws is not None:
            means = means + self.settings.train.noise * (draws.uniform("noise") - 0.5)
        return {
            "mean": chunks.send(means.astype(np.float32)),
            "level": chunks.take("level", rows),
            "weight": chunks.send(column.lengths[rows].astype(np.float32)),
        }

    def objectives(self):
        return {
            "mse": Objective(lambda guess, batch: (guess - batch["level"]) ** 2),
            "nearness": Objective(lambda guess, batch: -(guess - batch["level"]).abs(), True),
        }

    def score(self, model, outputs, batch):
        return {"guess": outputs, "error": (outputs - batch["level"]).abs()}

    def score_whole(self, name, model, chunks, rows):
        return {name: model(self.batch(chunks, rows, None)).diff(prepend=torch.zeros(1)).numpy()}

    def measures(self):
        return {
            "rmse": Measure(lambda rows: np.sqrt(np.mean(rows["error"] ** 2)), maximise=False),
            "mae": mean("error", maximise=False),
            "drift": mean("drift", needs="drift"),
        }

    def merit(self, results):
        return super().merit(results) - 10 * results["error"]


class Reporter(Reporter):
    shown = ("text",)

    def write(self, evaluation, plots, details):
        worst = evaluation.results["example"][self.learner.merit(evaluation.results).argmin()]
        details.mkdir(exist_ok=True)
        (details / "worst.txt").write_text(evaluation.examples["id"][worst])
        batch = self.learner.batch(evaluation.chunks, evaluation.results["row"], None)
        with torch.no_grad():
            highest = float(evaluation.model(batch).max())
        return {"highest": highest, "trained_on": len(evaluation.train)}


class Predictor(Predictor):
    options = ("offset",)

    def predict(self, inputs, output, offset=0):
        with open(inputs) as file:
            lines = file.read().splitlines()
        rows = [np.array(line.split(self.settings.ingest.separator), np.float32) for line in lines]
        examples = {"readings": rows, "level": np.zeros(len(rows), np.float32)}
        batch = self.learner.batch(self.chunks(examples), np.arange(len(rows)), None)
        with torch.no_grad():
            direct = self.model(batch).to(self.device).numpy()
        scored = self.results(examples)["guess"]
        yield {"id": range(len(rows)), "level": scored + float(offset), "direct": direct}
