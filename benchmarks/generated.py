"""Learnable sets with the size and shape of real ones, written as users' files.

At `scale` 1 they are like the sets in docs/results.md: SNLI's sample, the quartets, Nottingham,
Fashion-MNIST and the hippocampus scans. Each writer returns the settings that read its set.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage

from stagework.inputs.volume.scans import write_nifti
from stagework.music.scores.score import Part, Score, note_array
from stagework.music.scores.write_midi import write_midi

CORPUS_WORDS = 40_000
_SCALE = np.array([0, 2, 4, 5, 7, 9, 11])
_LABELS = ("entailment", "neutral", "contradiction")


def word(number: int) -> str:
    """Commoner words are shorter."""
    letters = ""
    number += 26
    while number:
        number, letter = divmod(number, 26)
        letters += chr(97 + letter)
    return letters + "ing"[: len(letters) - 1]


def write_vectors(path: Path, words: int) -> None:
    """GloVe's layout and number of digits. Past the corpus's words, the numbers repeat."""
    rng = np.random.default_rng(0)
    numbers = np.array([f"{value:.5g}" for value in rng.normal(0, 0.4, 50_000)], object)
    rows = [
        " ".join(numbers[rng.integers(0, len(numbers), 300)])
        for _ in range(min(words, CORPUS_WORDS))
    ]
    with path.open("w") as file:
        file.writelines(f"{word(number)} {rows[number % len(rows)]}\n" for number in range(words))


def write_pairs(path: Path, pairs: int, seed: int) -> None:
    """SNLI's fields, lengths (14 and 8 tokens) and three hypotheses for each premise."""
    rng = np.random.default_rng(seed)
    words = np.array([word(number) for number in range(CORPUS_WORDS)], object)
    shares = np.cumsum(1 / (np.arange(CORPUS_WORDS) + 2.0) ** 1.2)

    def draw(count: int) -> list[str]:
        return words[np.searchsorted(shares, rng.random(count) * shares[-1])].tolist()

    with path.open("w") as file:
        for number in range(pairs):
            if (label := number % 3) == 0:
                premise = draw(3 + int(rng.gamma(3, 3.5)))
            length = 2 + int(rng.gamma(3.4, 1.7))
            hypothesis = [premise[place] for place in rng.integers(0, len(premise), length)]
            if label == 1:
                hypothesis[::2] = draw(len(hypothesis[::2]))
            elif label == 2 and rng.random() < 0.7:
                hypothesis[-1] = words[100 + rng.integers(8)]
            record = {
                "annotator_labels": [_LABELS[label]],
                "captionID": f"{number // 3}.jpg#4",
                "gold_label": _LABELS[label],
                "pairID": f"{number // 3}.jpg#4r{label}",
            }
            for name, text in (("sentence1", premise), ("sentence2", hypothesis)):
                record[name] = " ".join(text).capitalize() + "."
                record[f"{name}_binary_parse"] = "( " + " ( ".join(text) + " )" * len(text)
                record[f"{name}_parse"] = "(ROOT (NP (NN " + ")) (NP (NN ".join(text) + ")))"
            file.write(json.dumps(record) + "\n")


def text(folder: Path, scale: float) -> dict[str, Any]:
    for seed, (name, pairs) in enumerate({"train": 20_000, "dev": 10_000, "test": 10_000}.items()):
        write_pairs(folder / f"{name}.jsonl", round(pairs * scale), seed)
    write_vectors(folder.parent / "vectors.txt", round(CORPUS_WORDS * min(scale, 1)))
    return {"tasks.text.normalise.vectors": "data/raw/vectors.txt"}


def _part(name: str, program: int, ends: np.ndarray, pitches: np.ndarray) -> Part:
    starts = np.concatenate([[0], ends[:-1]])
    return Part(name, program, note_array(np.stack([starts, ends, pitches, 0 * ends + 80], 1)))


def _wander(rng: np.random.Generator, notes: int, degrees: int) -> np.ndarray:
    """Semitones above the lowest, for a line that mostly moves by step."""
    steps = rng.choice([-4, -2, -1, 1, 2, 4], notes, p=[0.05, 0.1, 0.35, 0.35, 0.1, 0.05])
    degree = abs((steps.cumsum() + rng.integers(degrees)) % (2 * degrees) - degrees)
    return 12 * (degree // 7) + _SCALE[degree % 7]


def orchestration(folder: Path, scale: float) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    players = [("Violin 1", 40, 60), ("Violin 2", 40, 55), ("Viola", 41, 48), ("Cello", 42, 36)]
    for number in range(max(round(46 * scale), 4)):
        key, parts = rng.integers(6), []
        for name, program, lowest in players:
            ends = np.cumsum(rng.choice([0.25, 0.5, 1.0, 2.0], 2000))
            ends = ends[ends <= 550]
            parts.append(_part(name, program, ends, lowest + key + _wander(rng, len(ends), 19)))
        stops = parts[1].notes[rng.random(len(parts[1].notes)) < 0.1]
        stops = [stops - [0, 0, interval, 0] for interval in (7, 15)]  # some chords are thicker
        parts[1] = Part(*players[1][:2], note_array(np.concatenate([parts[1].notes, *stops])))
        piano = [Part("Piano", 0, note_array(np.concatenate([part.notes for part in parts])))]
        for name, played in (("piano", piano), ("orchestra", parts)):
            score = Score(played, [(0, 100)], [(0, 4, 4)])
            write_midi(folder / f"piece_{number}" / f"{name}.mid", score)
    return {}


def melody(folder: Path, scale: float) -> dict[str, Any]:
    """Strains of eight bars, each played twice. Most tunes reach the limit of 512 steps."""
    rng = np.random.default_rng(0)
    beats = [[1.0], [0.5, 0.5], [0.75, 0.25]]
    for number in range(max(round(1034 * scale), 8)):
        lengths, pitches = [], []
        bar = int(rng.choice([3, 4], p=[0.4, 0.6]))
        for _ in range(rng.choice([1, 2, 3], p=[0.1, 0.65, 0.25])):
            rhythm = [length for beat in rng.integers(0, 3, 8 * bar) for length in beats[beat]]
            lengths += 2 * rhythm
            pitches += 2 * (60 + _wander(rng, len(rhythm), 11)).tolist()
        part = _part("Flute", 73, np.cumsum(lengths), np.array(pitches))
        write_midi(folder / f"tune_{number}.mid", Score([part], [(0, 110)], [(0, bar, 4)]))
    return {}


def write_images(folder: Path, counts: dict[str, int], shape: tuple[int, ...]) -> None:
    """Pairs of IDX files. Each image blends its class's pattern with another's, in noise."""
    rng = np.random.default_rng(0)
    blur = (0, 2, 2, 0)[: 1 + len(shape)]
    patterns = ndimage.gaussian_filter(rng.normal(0, 150, (10, *shape)), blur)
    patterns = (patterns + patterns[:, :, ::-1]).astype(np.float32)
    noise = rng.normal(128, 40, (4999, *shape)).astype(np.float32)
    for name, count in counts.items():
        labels = rng.integers(0, 10, count, np.uint8)
        header = bytes([0, 0, 8, 1]) + count.to_bytes(4)
        (folder / f"{name}-labels-ubyte").write_bytes(header + labels.tobytes())
        with (folder / f"{name}-images-ubyte").open("wb") as file:
            file.write(
                bytes([0, 0, 8, 1 + len(shape)]) + np.array([count, *shape], ">u4").tobytes()
            )
            for block in np.array_split(labels, -(-count // 500)):
                share = rng.random((len(block), *[1] * len(shape)), np.float32) * 0.55
                blend = (1 - share) * patterns[block] + share * patterns[rng.permutation(block)]
                blend += noise[rng.integers(0, len(noise), len(block))]
                file.write(blend.clip(0, 255).astype(np.uint8).tobytes())


def images(folder: Path, scale: float) -> dict[str, Any]:
    write_images(folder, {"train": round(60_000 * scale), "test": round(10_000 * scale)}, (28, 28))
    return {}


def volumes(folder: Path, scale: float) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    for number in range(max(round(130 * scale), 4)):
        shape = rng.integers([32, 46, 32], [39, 55, 40])
        places = np.moveaxis(np.indices(shape), 0, 3)
        mask = np.zeros(shape, np.uint8)
        for label, along in ((1, 0.33), (2, 0.67)):
            centre = shape * [0.5, along, 0.5] + rng.uniform(-3, 3, 3)
            mask[np.linalg.norm((places - centre) / rng.uniform(6, 9, 3), axis=3) < 1] = label
        voxels = np.array([100, 150, 55])[mask] + rng.normal(0, 25, shape)
        for kind, values in (("imagesTr", voxels.astype(np.float32)), ("labelsTr", mask)):
            write_nifti(folder / kind / f"scan_{number}.nii.gz", values, np.eye(4))
    return {}


def write_cts(folder: Path, count: int, shape: tuple[int, int, int]) -> None:
    """A body in air with one organ, in whole Hounsfield units."""
    rng, affine = np.random.default_rng(0), np.diag([0.8, 0.8, 2.5, 1])
    x, y, z = np.ix_(*(np.linspace(-1, 1, side, dtype=np.float32) for side in shape))
    for number in range(count):
        mask = (x - rng.uniform(0.2, 0.4)) ** 2 + y**2 + z**2 < 0.1
        voxels = rng.integers(-20, 20, shape, np.int16) + mask * np.int16(80)
        voxels -= (x**2 + y**2 > 0.8) * np.int16(1000)
        write_nifti(folder / f"{number}.nii.gz", voxels, affine)
        write_nifti(folder / f"{number}_mask.nii.gz", mask.view(np.uint8), affine)


def table(folder: Path, scale: float) -> dict[str, Any]:
    write_table(folder / "rows.csv", round(50_000 * scale))
    return {}


WRITERS = {
    writer.__name__: writer for writer in (text, orchestration, melody, images, volumes, table)
}


def write_set(root: Path, task: str, scale: float = 1) -> dict[str, Any]:
    """Into the project at `root`."""
    (folder := root / "data/raw/generated").mkdir(parents=True)
    return {"task": task, "data": "data/raw/generated", **WRITERS[task](folder, scale)}


def write_table(path: Path, rows: int) -> None:
    """Write 35 numbers with blanks, 14 categories of 3 to 2,000 values, and a class."""
    rng, block = np.random.default_rng(0), 50_000
    effects = [rng.normal(0, 0.3, size) for size in np.geomspace(3, 2000, 14).astype(int)]
    with path.open("w") as file:
        for start in range(0, rows, block):
            numbers = rng.normal(size=(min(block, rows - start), 35))
            codes = [rng.integers(len(effect), size=len(numbers)) for effect in effects]
            logit = (
                numbers[:, :8].sum(1) / 2
                + numbers[:, 8] * numbers[:, 9]
                + np.sin(3 * numbers[:, 10])
            )
            logit += sum(effect[code] for effect, code in zip(effects, codes, strict=True))
            numbers[rng.random(numbers.shape) < 0.02] = np.nan
            table = pd.DataFrame(numbers.round(4)).add_prefix("amount ")
            table = table.assign(
                **{f"kind {n}": np.char.add("v", own.astype(str)) for n, own in enumerate(codes)}
            )
            table["label"] = np.where(logit + rng.logistic(size=len(logit)) > 0, "yes", "no")
            table.to_csv(file, index=False, header=not start)
