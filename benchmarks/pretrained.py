"""Score the defaults on public sets of texts and photos, or compare text encoders on them.

    python -m benchmarks.pretrained --data FOLDER [-S KEY=VALUE ...] [SET ...]
    python -m benchmarks.pretrained --data FOLDER --encoder NAME --encoder NAME [SET ...]

FOLDER has an unpacked subfolder for each set. Encoders are compared by the probe's cross-validated
measure on a sample of the training examples, so no test example chooses an encoder.
"""

import argparse
import contextlib
import io
import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from stagework.core.log import figure, say, say_table
from stagework.project.init import make_project
from tests.projects import PREPARATION, Project, environment


def _table(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def _ten_of_each(folder: Path, made: Path) -> None:
    few = _table(folder / "train.csv").groupby("category").sample(10, random_state=0)
    few.to_csv(made / "train.csv", index=False)
    shutil.copy(folder / "test.csv", made)


def _changed_labels(folder: Path, made: Path) -> None:
    rows, rng = _table(folder / "train.csv"), np.random.default_rng(0)
    numbers, names = rows["category"].factorize()
    changed = rng.permutation(len(rows))[: len(rows) // 20]
    numbers[changed] += rng.integers(1, len(names), len(changed))
    rows["category"], rows["row_id"] = names[numbers % len(names)], "kept"
    rows.loc[changed, "row_id"] = "changed"
    rows["row_id"] += rows.index.astype(str)
    rows.to_csv(made / "train.csv", index=False)
    shutil.copy(folder / "test.csv", made)


def _found_share(project: Project) -> float:
    """Return the share of changed labels among as many top suspects as there are changed ones."""
    rows = pd.read_csv(next(project.root.glob("data/raw/**/train.csv")))
    count = rows["row_id"].str.startswith("changed").sum()
    suspects = project.table("reports/details/suspect_labels.csv")
    return float(suspects["row_id"][:count].str.startswith("changed").sum() / count)


def _one_star(folder: Path, made: Path) -> None:
    for name in ("train.csv", "test.csv"):
        rows = _table(folder / name).rename(columns={"Review Text": "text"}).query("text != ''")
        rows["label"] = rows["Rating"].eq("1").map({True: "one star", False: "more"})
        rows[["text", "label"]].to_csv(made / name, index=False)


@dataclass(frozen=True)
class Set:
    folder: str
    measure: str
    ingest: dict[str, str] = field(default_factory=dict)
    derive: Callable[[Path, Path], None] | None = None
    sample: int = 0  # the training examples that encoders are compared on
    sample_measure: str | None = None  # a steadier one, for so few
    task: str = "text"


SETS = {
    "banking77": Set("banking77", "accuracy", sample=2000),
    "banking77-10": Set("banking77", "accuracy", derive=_ten_of_each),
    "banking77-changed": Set("banking77", "accuracy", derive=_changed_labels),
    "films": Set("films", "accuracy", sample=200),
    "goemotions": Set(
        "goemotions",
        "macro_f1",
        {"text": "#1", "label": "#2"},
        None,
        2000,
        "mean_average_precision",
    ),
    "clothing": Set("clothing", "macro_f1", {}, _one_star, 1000, "auc"),
    "snli": Set("snli", "accuracy", sample=1000),
    "stsb": Set("stsb", "spearman", {"text": "#1", "text_pair": "#2", "label": "#3"}, sample=1000),
    "trashnet": Set("trashnet", "accuracy", task="images"),
}


def _files(own: Set, data: Path, scratch: Path) -> Path:
    if not own.derive:
        return data / own.folder
    (made := scratch / own.folder).mkdir()
    own.derive(data / own.folder, made)
    return made


def _new_project(own: Set, files: Path, folder: Path, settings: list[str]) -> Project:
    columns = [f"tasks.text.ingest.{key}={json.dumps(name)}" for key, name in own.ingest.items()]
    make_project(folder, own.task, str(files), None, [*columns, *settings])
    return Project(folder)


def score(own: Set, files: Path, folder: Path, settings: list[str]) -> list[object]:
    started = time.perf_counter()
    project = _new_project(own, files, folder, settings)
    subprocess.run(["dvc", "repro"], cwd=folder, env=environment(), check=True)
    seconds, metrics = time.perf_counter() - started, project.metrics()
    if own.derive is _changed_labels:
        say(f"Of the top suspects, {_found_share(project):.1%} are changed labels.")
    shares = project.card().get("shares", {}).items()
    blend = ", ".join(f"{part:.0%} {name}" for name, part in shares)
    linear = metrics["baseline"]["linear"][own.measure]
    return [own.measure, metrics[own.measure], linear, f"{seconds:.0f} s", blend]


def _sample(files: Path, count: int, made: Path) -> Path:
    """Copy some training examples: lines of a table at even steps, or documents."""
    made.mkdir()
    if (train := next(files.glob("*train*"))).is_dir():
        documents = sorted(train.glob("*/*"))
        for path in documents[:: len(documents) // count]:
            (made / path.parent.name).mkdir(exist_ok=True)
            shutil.copy(path, made / path.parent.name)
    elif train.name == "train.csv":
        _table(train).sample(count, random_state=0).to_csv(made / "rows.csv", index=False)
    else:
        lines = train.read_bytes().splitlines(keepends=True)
        (made / f"rows{train.suffix}").write_bytes(b"".join(lines[:: len(lines) // count][:count]))
    return made


def probe(own: Set, files: Path, folder: Path, encoder: str) -> str:
    """Return the probe's held-out measure, and the time that `embed` took."""
    measure = own.sample_measure or own.measure
    with contextlib.redirect_stdout(io.StringIO()):
        project = _new_project(own, files, folder, [])
        project.set({"encoder": encoder, "effort": "quick", "headline": measure})
        project.run(*PREPARATION[:3])
        started = time.perf_counter()
        project.run("embed")
        seconds = time.perf_counter() - started
        project.run(*PREPARATION[4:], "baseline", "train")
    value = project.metrics("validation")[f"candidate.probe.{measure}"]
    return f"{figure(value)} ({seconds:.0f} s)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", metavar="SET", help=", ".join(SETS))
    parser.add_argument("--data", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--encoder", action="append", default=[], metavar="NAME")
    parser.add_argument("-S", action="append", default=[], dest="settings", metavar="KEY=VALUE")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where to leave the projects")
    options, rows = parser.parse_args(), []
    for name in options.sets or SETS:
        if options.encoder and not SETS[name].sample:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            own, work = SETS[name], (options.keep or Path(scratch)).resolve() / name
            files = _files(own, options.data.resolve(), Path(scratch))
            if options.encoder:
                files = _sample(files, own.sample, Path(scratch, "sample"))
                cells = [probe(own, files, work / str(n), e) for n, e in enumerate(options.encoder)]
                rows.append([name, own.sample_measure or own.measure, *cells])
            else:
                rows.append([name, *score(own, files, work, options.settings)])
        say("  ".join(map(str, rows[-1])))
    say_table(
        ["set", "measure", *(options.encoder or ["stagework", "linear", "time", "blend"])], rows
    )


if __name__ == "__main__":
    main()
