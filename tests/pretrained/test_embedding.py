"""The `embed` stage, against transformers' own tokenizers, processors and models."""

import json
import multiprocessing
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from PIL import Image
from torch.nn import functional

from stagework.core import paths
from stagework.core.errors import Paused, StageworkError
from stagework.devices import memory
from stagework.inputs.image.embedder import ImageEmbedder
from stagework.inputs.text.embedder import TextEmbedder
from stagework.pretrained import embed as embedding
from stagework.pretrained.cache import Gathered
from stagework.pretrained.description import prepared_encoder
from stagework.pretrained.embedders import make_embedder
from stagework.pretrained.network import load_encoder
from stagework.store.hdf5 import read_table
from stagework.store.splits import TRAIN
from tests.encoders import IMAGE_ENCODERS, TEXT_ENCODERS, reviews, use_encoder
from tests.projects import PREPARATION, STAGES
from tests.training.breaking import Killed

EMBED = ("ingest", "pin", "embed")
PROMPTS = json.dumps({"prompts": {"a": "very odd ", "b": "no "}, "default_prompt_name": "a"})
LONG = "very " * 60 + "odd"


def embeddings():
    return np.array(read_table(paths.EMBEDDINGS)["embedding"])


def related(first, second):
    first, second = (4 * own / own.norm() for own in (first, second))
    return torch.cat(
        [first, second, abs(first - second), first * second, (first @ second / 16)[None]]
    )


@torch.no_grad()
def by_hand(kind, texts, limit):
    """One sequence at a time, so that no padding is involved."""
    folder = paths.PRETRAINED / kind
    tokenizer, model = (
        maker.from_pretrained(folder)
        for maker in (transformers.AutoTokenizer, transformers.AutoModel)
    )
    for own in texts:
        tokens = tokenizer(*own, truncation=True, max_length=limit, return_tensors="pt")
        if kind == "distilbert":
            del tokens["token_type_ids"]
        (states,) = model(**tokens).last_hidden_state
        if len(own) == 2:
            start = tokens.sequence_ids().index(1)
            yield torch.cat([states[0], related(states[:start].mean(0), states[start:].mean(0))])
        elif kind == "sentence":
            yield functional.normalize(states.mean(0), dim=0)
        elif kind == "dense":
            dense = safetensors.torch.load_file(folder / "2_Dense/model.safetensors")
            pooled = torch.cat([states[0], states.amax(0)])
            yield functional.normalize(
                (dense["linear.weight"] @ pooled + dense["linear.bias"]).tanh(), dim=0
            )
        else:
            yield torch.cat([states[0], states.mean(0)])


def own_limit(kind):
    return {"roberta": 38, "multilingual": 38, "sentence": 24, "dense": 24}.get(kind, 40)


@pytest.mark.parametrize("kind", TEXT_ENCODERS)
def test_a_text_gets_the_encoders_own_tokens_pooling_and_limit(project, kind, capsys):
    use_encoder(project, kind, **{"tasks.text.chunk.max_windows": 1}).write(
        "data/raw/reviews.csv", f"{reviews(30)}{LONG},bad\nсуп É,bad\n"
    )
    project.run(*EMBED)
    texts = [[text] for text in read_table(paths.EXAMPLES)["text"]]
    assert np.allclose(embeddings(), list(by_hand(kind, texts, own_limit(kind))), atol=2e-5)
    assert (
        f"1 of 32 texts were cut short, to fit {own_limit(kind)} tokens (the encoder's own limit)"
        in capsys.readouterr().out
    )
    if kind == "sharded":
        assert len(list(Path("models/pretrained/sharded").glob("model-*.safetensors"))) > 2


@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert"])
def test_a_joint_pair_is_one_sequence_whose_longer_text_is_cut(project, kind):
    use_encoder(project, kind, pairs=True, **{"tasks.text.chunk.max_tokens": 31})
    project.write("data/raw/reviews.csv", f"{reviews(9, True)}{LONG},odd,bad\nodd,{LONG},bad\n")
    examples = project.run(*EMBED) and read_table(paths.EXAMPLES)
    pairs = zip(examples["text"], examples["text_pair"], strict=True)
    assert np.allclose(embeddings(), list(by_hand(kind, pairs, 31)), atol=2e-5)
    assert read_table(paths.EMBEDDINGS).meta["notes"] == [
        "The texts of a pair are encoded as one sequence (tasks.text.chunk.pairs: joint).",
        "2 of 22 texts were cut short, to fit 31 tokens (tasks.text.chunk.max_tokens).",
    ]


def test_a_pair_that_is_encoded_apart_gives_both_vectors_and_their_relation(project):
    use_encoder(project, "sentence", pairs=True).run(*EMBED)
    examples = read_table(paths.EXAMPLES)
    vectors = (by_hand("sentence", zip(examples[name]), 24) for name in ("text", "text_pair"))
    assert np.allclose(embeddings(), list(map(related, *vectors)), atol=1e-4)


def test_many_pairs_are_encoded_jointly_unless_the_user_says_otherwise(
    project, monkeypatch, capsys
):
    monkeypatch.setattr("stagework.inputs.text.embedder._FEWEST_JOINT_PAIRS", 150)
    use_encoder(project, "sentence", pairs=True).run(*EMBED)
    assert "encoded as one sequence" in capsys.readouterr().out
    project.set({"tasks.text.chunk.pairs": "apart"}).run(*EMBED)
    assert "encoded apart" in capsys.readouterr().out


def test_a_special_token_in_a_text_is_text(project):
    use_encoder(project, "bert").write("data/raw/reviews.csv", "text,label\n[SEP],a\n[ sep ],b\n")
    first, second = project.run(*EMBED) and embeddings()
    assert (first == second).all()


@pytest.mark.parametrize(
    ("kind", "middle_layer"), [*((kind, True) for kind in IMAGE_ENCODERS), ("vit", False)]
)
def test_an_image_gets_the_encoders_own_preprocessing(project, kind, middle_layer):
    use_encoder(project, kind).set({"tasks.images.normalise.middle_layer": middle_layer})
    project.run(*EMBED)
    folder = paths.PRETRAINED / kind
    maker = {"dinov2": "Bit", "vit": "ViT", "resnet": "ConvNext"}[kind] + "ImageProcessorPil"
    files = [Path("data/raw/photos", name) for name in read_table(paths.EXAMPLES)["id"]]
    pixels = getattr(transformers, maker).from_pretrained(folder)(
        [Image.open(file).convert("RGB") for file in files], return_tensors="pt"
    )
    with torch.no_grad():
        model = transformers.AutoModel.from_pretrained(folder)
        outputs = model(**pixels, output_hidden_states=True)
    expected = outputs.pooler_output.flatten(1)
    if kind != "resnet":
        middle = outputs.hidden_states[model.config.num_hidden_layers // 2]
        middle = (middle - middle.mean(2, True)) / (middle.var(2, False, True) + 1e-5).sqrt()
        layers = [outputs.last_hidden_state, middle][: 1 + middle_layer]
        expected = torch.cat([torch.cat([s[:, 0], s[:, 1:].mean(1)], 1) for s in layers], 1)
    assert np.allclose(embeddings(), expected, atol=2e-5)


def test_preprocessing_that_we_would_get_wrong_is_refused(project):
    folder = use_encoder(project, "vit").root / "models/pretrained/vit"
    edit_json(folder / "preprocessor_config.json", image_processor_type="MobileViTImageProcessor")
    edit_json(folder / "preprocessor_config.json", crop_size=16, size={"shortest_edge": 16})
    with pytest.raises(StageworkError, match=r"cannot repeat \(MobileViT"):
        project.run(*EMBED)


def test_an_encoder_that_masks_at_random_is_refused(project):
    folder = use_encoder(project, "vit").root / "models/pretrained/vit"
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTMAEConfig(image_size=16, patch_size=4, intermediate_size=32, **sizes)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    with pytest.raises(StageworkError, match="another embedding each time"):
        project.run(*EMBED)


@pytest.mark.parametrize(("size", "side", "seen"), [(25, 60, 24), (None, 4, 8), (None, 5, 16)])
def test_the_size_can_be_set_and_is_halved_for_tiny_images(project, size, side, seen, capsys):
    use_encoder(project, "vit", **{"tasks.images.normalise.size": size})
    project.set({"tasks.images.ingest.max_side": side}).run(*PREPARATION)
    assert read_table(paths.CHUNKS / "train.h5")["pixels"].shape[1:] == (seen, seen, 3)
    log = capsys.readouterr().out
    assert (f"sees {seen} x {seen} pixels" in log) == (seen != 16)


def test_embeddings_ignore_the_split_and_are_normalised_by_its_training_part(project):
    before = (
        use_encoder(project, "bert").run(*PREPARATION).outputs(["data/embedded", "data/encoder"])
    )
    project.set({"fold": 1, "seed": 3, "lr": 0.1}).run(*PREPARATION)
    assert project.outputs(["data/embedded", "data/encoder"]) == before
    arrays = project.context().learner.normaliser.arrays
    train = embeddings()[read_table(paths.ASSIGNMENT)["split"] == TRAIN]
    assert np.allclose(arrays["embedding_mean"], train.mean(0), atol=1e-6)
    floor = 0.01 * train.var(0).mean()
    assert np.allclose(arrays["embedding_deviation"] ** 2, train.var(0) + floor, rtol=1e-4)


@pytest.mark.parametrize("kind", ["sentence", "vit"])
@pytest.mark.parametrize(("failure", "kept"), [(Killed, 2), (Paused, 3)])
def test_a_broken_pass_goes_on_to_the_same_bytes(project, kind, failure, kept, monkeypatch, capsys):
    monkeypatch.setattr(embedding, "_MOST_ROWS", 8)
    whole = use_encoder(project, kind).run(*EMBED).outputs(["data/embedded"])
    shutil.rmtree(".stagework/embed")
    embedder = ImageEmbedder if kind == "vit" else TextEmbedder
    embed, blocks = embedder.embed, []

    def counted(self, block, progress):
        blocks.append(len(block))
        if len(blocks) == 3:
            if failure is Killed:
                raise Killed
            os.kill(os.getpid(), signal.SIGTERM)
        return embed(self, block, progress)

    monkeypatch.setattr(embedder, "embed", counted)
    with pytest.raises(failure):
        project.run("embed")
    assert project.run("embed").outputs(["data/embedded"]) == whole
    assert "more are cached" in capsys.readouterr().out
    assert sum(blocks[3:]) == len(np.unique(embeddings(), axis=0)) - 8 * kept


@pytest.mark.parametrize("kind", ["sentence", "vit"])
def test_an_accelerators_way_gives_the_same_embeddings(project, kind, monkeypatch):
    monkeypatch.setattr(embedding, "_MOST_ROWS", 8)
    use_encoder(project, kind).run(*EMBED)
    expected = embeddings().copy()

    def accelerated(*given):
        embedder = make_embedder(*given)
        embedder.is_accelerated = True
        return embedder

    monkeypatch.setattr(embedding, "make_embedder", accelerated)
    shutil.rmtree(".stagework/embed")
    project.run("embed")
    assert np.allclose(embeddings(), expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["sentence", "vit"])
def test_a_block_is_read_back_only_when_all_its_batches_are_queued(project, kind, monkeypatch):
    monkeypatch.setattr("stagework.inputs.image.embedder._BATCH_IMAGES", (2, 8))
    use_encoder(project, kind).run(*EMBED)
    encoder = load_encoder(paths.ENCODER, prepared_encoder(paths.ENCODER))
    embedder, shares = make_embedder(encoder, paths.ENCODER, torch.device("meta")), []
    with pytest.raises(NotImplementedError, match="Cannot copy out of meta"):
        embedder.embed(read_table(paths.EXAMPLES), shares.append)
    assert len(shares) > 2
    assert shares[-1] == 1


@pytest.mark.slow
def test_several_processes_embed_and_pause_as_one_does(project, monkeypatch, capsys):
    monkeypatch.setattr(embedding, "_MOST_ROWS", 8)
    whole = use_encoder(project, "sentence").run(*EMBED).outputs(["data/embedded"])
    monkeypatch.setenv("STAGEWORK_PROCESSES", "2")
    monkeypatch.setattr(TextEmbedder, "embed", None)  # in this process
    shutil.rmtree(".stagework/embed")
    add, written = Gathered.add, []

    def stop_the_job(known, path):
        add(known, path)
        written.append(path)
        if len(written) == 2:
            for process in (os.getpid(), *(own.pid for own in multiprocessing.active_children())):
                os.kill(process, signal.SIGTERM)

    monkeypatch.setattr(Gathered, "add", stop_the_job)
    with pytest.raises(Paused, match=r"\d+ of 150"):
        project.run("embed")
    written[0].write_bytes(b"damaged")
    assert project.run("embed").outputs(["data/embedded"]) == whole
    assert "in 2 processes" in capsys.readouterr().out


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(folder, change):
    path = folder / "model.safetensors"
    weights = change(safetensors.torch.load(path.read_bytes()))
    safetensors.torch.save_file(weights, path, {"format": "pt"})


def with_own_code(folder):
    (folder / "own.py").write_text("open('ran', 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    edit_json(folder / "config.json", model_type="own", auto_map=classes)


FAULTS = {
    "has no model.safetensors. Only safetensors": lambda folder: (
        folder / "model.safetensors"
    ).rename(folder / "pytorch_model.bin"),
    "cannot be used": lambda folder: os.truncate(folder / "model.safetensors", 900),
    "needs code of its own": with_own_code,
    "lacks the weights encoder.layer.1": lambda folder: edit_weights(
        folder, lambda weights: {name: weights[name] for name in weights if "layer.1" not in name}
    ),
    "not finite for reviews.csv:2": lambda folder: edit_weights(
        folder, lambda weights: {name: value * torch.nan for name, value in weights.items()}
    ),
    "has no tokenizer": lambda folder: [path.unlink() for path in folder.glob("tokenizer*")],
    "several networks in one": lambda folder: edit_json(
        folder / "config.json", is_encoder_decoder=True
    ),
    "has no config.json": lambda folder: (folder / "config.json").unlink(),
    "not a transformers model": lambda folder: (folder / "config.json").write_text("{}"),
    "has the module LSTM": lambda folder: (folder / "modules.json").write_text(
        '[{"path": "1_LSTM", "type": "sentence_transformers.models.LSTM"}]'
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_an_unusable_encoder_is_explained(project, message):
    FAULTS[message](use_encoder(project, "bert").root / "models/pretrained/bert")
    with pytest.raises(StageworkError, match=message):
        project.run(*EMBED)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("kind", "task", "message"),
    [
        ("bert", "images", "bert encodes texts, and this task has images"),
        ("vit", "text", "vit encodes images, and this task has texts"),
    ],
)
def test_an_encoder_of_the_other_input_is_refused(project, kind, task, message):
    with pytest.raises(StageworkError, match=message):
        use_encoder(project, kind).set({"task": task, "data": "toy"}).run(*EMBED)


def test_too_little_memory_is_said_before_the_work_starts(project, monkeypatch):
    use_encoder(project, "bert").run(*EMBED)
    monkeypatch.setattr(memory, "free_memory", lambda device: 10_000)
    with pytest.raises(
        StageworkError, match=r"the encoder .*bert needs at least .* smaller encoder"
    ):
        project.run("embed")


def test_running_out_of_memory_on_the_way_is_one_message(project, monkeypatch):
    monkeypatch.setattr(TextEmbedder, "embed", lambda *_: torch.empty(1 << 60, dtype=torch.int8))
    with pytest.raises(StageworkError, match=r"out of memory\. Choose a smaller encoder"):
        use_encoder(project, "bert").run(*EMBED)


@pytest.mark.parametrize(
    ("card", "cause"),
    [
        ("---\nlanguage: en\n---\n", "they look like 'de' (100%)"),
        ("", "of their tokens are unknown"),
    ],
)
def test_a_language_that_the_encoder_lacks_is_named_in_the_log_and_the_report(
    project, card, cause, capsys
):
    use_encoder(project, "bert").write("models/pretrained/bert/README.md", card)
    project.run(*EMBED)
    assert "language" not in capsys.readouterr().out
    rows = (f"Das Essen war am {day}. Tag wirklich sehr kalt,{day % 2}" for day in range(30))
    project.write("data/raw/reviews.csv", "\n".join(["text,label", *rows]))
    project.run(*STAGES)
    assert cause in capsys.readouterr().out
    assert "not look like a language that the encoder knows" in paths.REPORT.read_text()


@pytest.mark.parametrize(
    ("files", "setting", "prompt"),
    [
        ({"config_sentence_transformers.json": PROMPTS}, None, "very odd "),
        ({"config_sentence_transformers.json": PROMPTS}, "none", ""),
        ({"README.md": 'Use "query: " prefix for features.'}, None, "query: "),
        ({}, "odd ", "odd "),
    ],
)
def test_each_text_gets_the_encoders_prompt(project, files, setting, prompt):
    use_encoder(project, "sentence", **{"tasks.text.chunk.prompt": setting})
    for name, content in files.items():
        project.write(f"models/pretrained/sentence/{name}", content)
    project.run(*EMBED)
    texts = [[prompt + text] for text in list(read_table(paths.EXAMPLES)["text"])[:5]]
    expected = torch.stack(list(by_hand("sentence", texts, 24)))
    assert np.allclose(embeddings()[:5], expected, atol=1e-4)
