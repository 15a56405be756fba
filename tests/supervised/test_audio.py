"""Recordings: reading them, their spectra and encoders, and a column of them in a table."""

import io

import numpy as np
import pandas as pd
import pyarrow
import pytest
import soundfile
import torch
import transformers
from pyarrow import parquet

import stagework
from stagework.core import paths
from stagework.inputs.audio.encoder import AudioEncoder
from stagework.inputs.audio.files import FULL_SCALE, RATE, read_recording
from stagework.inputs.audio.spectra import frames_of, in_windows, log_mel
from stagework.pretrained.network import load_network
from tests.encoders import write_encoder
from tests.projects import STAGES


def tone(pitch, seconds=0.5, rate=RATE, seed=0):
    time = np.arange(int(seconds * rate)) / rate
    noise = np.random.default_rng(seed).normal(0, 0.01, len(time))
    return 0.3 * np.sin(2 * np.pi * pitch * time) + noise


def saved(samples, rate=RATE, format="WAV", subtype=None):
    soundfile.write(content := io.BytesIO(), samples, rate, subtype, format=format)
    return content.getvalue()


def recordings(count=20):
    return {
        f"{name}/{n}.wav": saved(tone(pitch + n, seed=n))
        for name, pitch in (("low", 300), ("high", 2000))
        for n in range(count)
    }


@pytest.mark.parametrize(
    ("format", "subtype", "rate", "channels"),
    [
        ("WAV", "PCM_U8", 8000, [1]),
        ("WAV", "PCM_24", 96_000, [1, 1]),
        ("WAV", "FLOAT", 22_050, [1, -1]),
        ("FLAC", None, 48_000, [1] * 6),
        ("OGG", None, 44_100, [1, 1]),
        ("MP3", None, 44_100, [1]),
    ],
)
def test_every_format_gives_the_same_sound(tmp_path, format, subtype, rate, channels):
    sound = np.outer(tone(440, 1, rate), channels)
    (path := tmp_path / "a.bin").write_bytes(saved(sound, rate, format, subtype))
    samples, peak, is_cut = read_recording(path)
    assert (len(samples), is_cut) == (RATE, False)
    assert np.abs(np.fft.rfft(samples)).argmax() == 440
    assert peak * samples.std() / FULL_SCALE == pytest.approx(0.3 / 2**0.5, rel=0.05)


def test_silent_damaged_and_long_recordings_are_listed(ingest):
    odd = {"low/quiet.wav": saved(np.zeros(900)), "low/cut.wav": b"RIFF1234", "low/a.m4a": b"x"}
    files = recordings() | odd | {"low/long.wav": saved(tone(300, 3))}
    found = ingest("audio", files, max_seconds=2)
    assert found.labels == {"low": 21, "high": 20}
    reasons = [found.skipped[name] for name in odd]
    assert all(map(str.__contains__, reasons, ["silent", "damaged", "not supported"]))
    assert "low/long.wav: only its start" in found.warnings
    assert found.examples["samples"].lengths.max() == 2 * RATE


def test_a_speaker_stays_in_one_split(ingest):
    files = recordings()
    rows = [f"{name},{name[:3]},person {n % 10}" for n, name in enumerate(files)]
    found = ingest("audio", files | {"a.csv": "\n".join(["audio,label,speaker", *rows])})
    assignment = found.assignment()
    assert assignment["group"].nunique() == 10
    assert (assignment.groupby("group")["split"].nunique() == 1).all()


def test_recordings_inside_a_parquet_file_are_read(ingest):
    rows = [{"audio": {"bytes": b, "path": n}, "label": n[:3]} for n, b in recordings(4).items()]
    parquet.write_table(pyarrow.Table.from_pylist(rows), content := io.BytesIO())
    assert ingest("audio", {"a.parquet": content.getvalue()}).labels == {"low": 4, "hig": 4}


@pytest.mark.parametrize("bands", [80, 128])
def test_the_spectra_are_whispers(bands):
    samples = np.rint(tone(700, 1.3) * FULL_SCALE).astype(np.int16)
    extractor = transformers.WhisperFeatureExtractor(bands)
    theirs = extractor(samples / FULL_SCALE, sampling_rate=RATE, max_length=len(samples))
    assert pytest.approx(theirs.input_features[0], abs=1e-3) == log_mel(samples, bands).T


def test_whispers_layers_are_those_of_its_own_forward_pass(tmp_path):
    whole = transformers.AutoModel.from_pretrained(write_encoder("whisper", tmp_path)).encoder
    encoder = AudioEncoder(load_network(tmp_path), tmp_path, {"bands": 80})
    frames = torch.randn(2, 2 * whole.config.max_source_positions, 80)
    last = whole.layer_norm(encoder._layers(frames)[-1])
    assert torch.allclose(last, whole.eval()(frames.mT).last_hidden_state, atol=1e-5)


def test_windows_hold_every_frame_once():
    frames = [frames_of(np.arange(n * 160, dtype=np.int16), {}) for n in (30, 250, 100)]
    arrays = in_windows(frames, 100)
    assert arrays["real"].sum(1).tolist() == [30, 84, 83, 83, 100]
    assert np.array_equal(arrays["frames"][arrays["real"] > 0], np.concatenate(frames))
    assert np.allclose(arrays["windows"].sum(1), 1)


@pytest.mark.parametrize(("encoder", "model"), [("whisper", "probe"), ("wav2vec2", "finetune")])
def test_a_brief_sound_late_in_a_long_recording_is_heard(project, encoder, model):
    write_encoder(encoder, project.root / "models/pretrained" / encoder)
    for n in range(24):
        sound = np.random.default_rng(n).normal(0, 0.01, 16 * RATE)
        sound[-RATE:] += tone(3000 if n % 2 else 200, 1, seed=n)
        project.write(f"data/raw/mine/{'ab'[n % 2]}/{n}.flac", saved(sound, format="FLAC"))
    settings = {"task": "audio", "data": "data/raw/mine", "encoder": encoder, "model": model}
    project.set(settings | {"train.max_steps": 1, "train.precision": "fp32", "batch_size": 2})
    assert project.run(*STAGES).metrics()["accuracy"] == 1
    answers = stagework.load(paths.BEST_MODEL).predict([(sound, RATE), "data/raw/mine/a/0.flac", 3])
    assert answers["label"].tolist()[:2] == ["b", "a"]
    assert "neither a file" in answers["error"][2]


def test_a_table_learns_from_a_column_of_recordings(project):
    rng, rows = np.random.default_rng(0), []
    for name, content in recordings(40).items():
        project.write(f"data/raw/mine/{name.replace('/', '')}", content)
        rows.append({"cough": name.replace("/", ""), "age": rng.integers(80), "label": name[:3]})
    rows[0]["cough"] = ""
    project.write("data/raw/mine/a.csv", pd.DataFrame(rows).to_csv(index=False))
    settings = {"task": "table", "data": "data/raw/mine", "encoder": "none", "epochs": 1}
    assert project.set(settings).run(*STAGES).metrics()["accuracy"] > 0.9
    new = [{"cough": saved(tone(2000)), "age": 3}, {"cough": saved(tone(300)), "age": 3}]
    assert stagework.load(paths.BEST_MODEL).predict(new)["label"].tolist() == ["hig", "low"]


def test_the_report_plays_the_worst_mistakes(ingest):
    files = recordings(30)
    for n in range(8):
        files[f"low/wrong{n}.wav"] = saved(tone(2005, seed=99 + n))
    project = ingest("audio", files).project.set({"model": "linear", "split.test": 0.4})
    page = (project.run(*STAGES[1:]).root / paths.REPORT).read_text()
    mistakes = project.table(paths.DETAILS / "mistakes.csv")
    assert page.count("data:audio/flac;base64,") == min(len(mistakes), 12) > 0
    played = read_recording(paths.DETAILS / "recordings/1.flac").samples
    original = read_recording(project.root / "data/raw/mine" / mistakes["id"][0]).samples
    assert np.allclose(played, original, atol=2)


def test_lists_of_names_give_the_splits(ingest):
    lists = {
        "testing_list.txt": "low/1.wav\nhigh/2.wav",
        "validation_list.txt": "low/3.wav\nhigh/4.wav",
    }
    splits = ingest("audio", recordings() | lists).splits()
    assert (splits["test"], splits["valid"]) == (
        ["high/2.wav", "low/1.wav"],
        ["high/4.wav", "low/3.wav"],
    )
