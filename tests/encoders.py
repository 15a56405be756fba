"""Tiny random encoders, a hub that serves them on loopback, and data to use them on."""

import hashlib
import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import numpy as np
import safetensors.torch
import tokenizers
import torch
import transformers
from PIL import Image

SUBJECTS = ["soup", "room", "film", "staff", "view", "music", "bread", "garden"]
OPINIONS = {"bad": ["cold", "dull", "rude"], "good": ["lovely", "warm", "kind"], "mixed": ["odd"]}
FILLERS = ["really", "quite", "very", "rather", "truly"]
_WORDS = ["the", "was", "a", ".", *SUBJECTS, *FILLERS, *(w for ws in OPINIONS.values() for w in ws)]
_LAYERS = {"num_hidden_layers": 2, "num_attention_heads": 2, "hidden_size": 16}
_STATISTICS = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.25]}
TEXT_ENCODERS = ["bert", "roberta", "distilbert", "multilingual", "sentence", "dense", "sharded"]
IMAGE_ENCODERS = {
    "dinov2": {
        "image_processor_type": "BitImageProcessor",
        "size": {"shortest_edge": 20},
        "crop_size": {"height": 16, "width": 16},
        "do_center_crop": True,
        "resample": 3,
    },
    "vit": {"size": 16},
    "resnet": {
        "feature_extractor_type": "ConvNextFeatureExtractor",
        "size": 24,
        "crop_pct": 0.8,
        "resample": 3,
    },
}


def reviews(count=150, pairs=False, repeats=1):
    rng, lines = np.random.default_rng(0), ["text,text_pair,label" if pairs else "text,label"]
    for number in range(count):
        label = list(OPINIONS)[number % 3]
        subject, opinion = rng.choice(SUBJECTS), rng.choice(OPINIONS[label])
        fillers = " ".join(rng.choice(FILLERS, rng.integers(1, 5) * repeats))
        lines.append(f"The {subject} was {fillers}{',' if pairs else ' '}{opinion} .,{label}")
    return "\n".join(lines) + "\n"


def write_photos(folder, classes=3, each=20):
    """Of several sizes and proportions, some grey."""
    rng = np.random.default_rng(0)
    for number in range(classes):
        (folder / f"kind{number}").mkdir(parents=True)
        pattern = rng.uniform(40, 215, (3, 3, 3))
        for index in range(each):
            noisy = (pattern + rng.normal(0, 25, pattern.shape)).clip(0, 255).astype(np.uint8)
            image = Image.fromarray(noisy).resize(rng.integers(17, 45, 2).tolist())
            image.convert("RGB" if index else "L").save(folder / f"kind{number}/{index}.png")


def _tokenizer(kind):
    if kind == "roberta":
        bpe = tokenizers.ByteLevelBPETokenizer()
        special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        bpe.train_from_iterator(
            [" ".join(_WORDS)] * 2, 330, special_tokens=special, show_progress=False
        )
        model = json.loads(bpe.to_str())["model"]
        return transformers.RobertaTokenizer(model["vocab"], list(map(tuple, model["merges"])))
    if kind == "multilingual":
        pieces = [f"\u2581{word}" for word in [*_WORDS, "The", "суп"]]
        special = [(token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>", "<mask>")]
        return transformers.XLMRobertaTokenizer([*special, *((piece, -1.0) for piece in pieces)])
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_WORDS]
    return transformers.BertTokenizer({token: number for number, token in enumerate(tokens)})


def _write_json(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


def _write_sentence_modules(folder, with_dense):
    names = {"": "Transformer", "1_Pooling": "Pooling"}
    modes = ["cls_token", "max_tokens"] if with_dense else ["mean_tokens"]
    _write_json(folder / "1_Pooling/config.json", {f"pooling_mode_{mode}": True for mode in modes})
    _write_json(folder / "sentence_bert_config.json", {"max_seq_length": 24})
    if with_dense:
        names["2_Dense"] = "Dense"
        layer = {"in_features": 32, "out_features": 12, "bias": True}
        activation = {"activation_function": "torch.nn.modules.activation.Tanh"}
        _write_json(folder / "2_Dense/config.json", layer | activation)
        weights = {"linear.weight": torch.randn(12, 32) / 6, "linear.bias": torch.randn(12) / 6}
        safetensors.torch.save_file(weights, folder / "2_Dense/model.safetensors")
    names["3_Normalize"] = "Normalize"
    modules = [
        {"path": path, "type": f"sentence_transformers.models.{name}"}
        for path, name in names.items()
    ]
    _write_json(folder / "modules.json", modules)


def _write_sound_encoder(kind, folder):
    if kind == "whisper":
        sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 32}
        both = {f"{side}_{key}": sizes[key] for side in ("encoder", "decoder") for key in sizes}
        config = transformers.WhisperConfig(
            d_model=16, max_source_positions=500, init_std=0.2, **both
        )
        transformers.WhisperForConditionalGeneration(config).save_pretrained(folder)
        transformers.WhisperFeatureExtractor().save_pretrained(folder)
    else:
        sizes = {"conv_dim": [16] * 3, "conv_stride": [20, 4, 4], "conv_kernel": [40, 4, 4]}
        config = transformers.Wav2Vec2Config(**_LAYERS, **sizes, intermediate_size=32)
        transformers.Wav2Vec2ForCTC(config).save_pretrained(folder)
        transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return folder


def write_encoder(kind, folder, seed=0):
    """Those with a pretraining head are saved with it, as they are on the hub."""
    torch.manual_seed(seed)
    transformers.logging.disable_progress_bar()
    if kind in ("whisper", "wav2vec2"):
        return _write_sound_encoder(kind, folder)
    if kind in IMAGE_ENCODERS:
        patches = {"image_size": 16, "patch_size": 4, **_LAYERS}
        config = {
            "dinov2": transformers.Dinov2Config(**patches),
            "vit": transformers.ViTConfig(**patches, intermediate_size=32),
            "resnet": transformers.ResNetConfig(
                embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic"
            ),
        }[kind]
        maker = (
            transformers.AutoModel
            if kind == "dinov2"
            else transformers.AutoModelForImageClassification
        )
        maker.from_config(config).save_pretrained(folder)
        _write_json(folder / "preprocessor_config.json", IMAGE_ENCODERS[kind] | _STATISTICS)
        return folder

    tokenizer = _tokenizer(kind)
    tokenizer.save_pretrained(folder)
    positions = 512 if kind == "long" else 40
    shared = {
        "vocab_size": len(tokenizer),
        "max_position_embeddings": positions,
        "initializer_range": 0.2,
    }
    if kind == "distilbert":
        config = transformers.DistilBertConfig(
            dim=16, n_layers=2, n_heads=2, hidden_dim=32, **shared
        )
    else:
        kinds = {
            "roberta": transformers.RobertaConfig,
            "multilingual": transformers.XLMRobertaConfig,
        }
        types = {"type_vocab_size": 1} if kind in kinds else {}
        config = kinds.get(kind, transformers.BertConfig)(
            intermediate_size=32, **shared, **_LAYERS, **types
        )
    is_sentence = kind in ("sentence", "dense")
    model = (
        transformers.AutoModel if is_sentence else transformers.AutoModelForMaskedLM
    ).from_config(config)
    model.save_pretrained(folder, max_shard_size="8KB" if kind == "sharded" else "1GB")
    if is_sentence:
        _write_sentence_modules(folder, with_dense=kind == "dense")
    return folder


def use_encoder(project, kind, pairs=False, **settings):
    """Give the project a local encoder and data for it."""
    write_encoder(kind, project.root / "models/pretrained" / kind)
    if kind in IMAGE_ENCODERS:
        write_photos(project.root / "data/raw/photos")
        own = {
            "task": "images",
            "data": "data/raw/photos",
            "tasks.images.train.min_epoch_examples": 0,
        }
    else:
        project.write(
            "data/raw/reviews.csv", reviews(pairs=pairs, repeats=80 if kind == "long" else 1)
        )
        own = {"task": "text", "data": "data/raw/reviews.csv"}
    own |= {"encoder": kind, "split.valid": 0.2, "train.precision": "fp32"}  # on any processor
    return project.set(own | settings)


class Hub(ThreadingHTTPServer):
    """Speaks as much of the Hugging Face hub's protocol as downloading needs."""

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.url = root, f"http://127.0.0.1:{self.server_port}"
        self.heads, self.gated, self.requested = {}, set(), []
        self.refusals = 0  # of the next requests, as when the hub is busy
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def publish(self, name, kind, seed=0, files=()):
        """Make a new commit, and return its hash."""
        commit = self.heads[name] = hashlib.sha1(f"{name} {kind} {seed}".encode()).hexdigest()
        shutil.rmtree(self.root / commit, ignore_errors=True)
        write_encoder(kind, self.root / commit, seed)
        for file, text in dict(files).items():
            (self.root / commit / file).write_text(text)
        return commit

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requested.append(path)
        if hub.refusals:
            hub.refusals -= 1
            return self._answer(429, {})
        route = re.fullmatch(r"(?:/api/models)?/(.+?)/(resolve|tree)/([^/]+)/?(.*)", path)
        name, action, revision, file = route.groups() if route else [None] * 4
        if name not in hub.heads:
            return self._answer(401, {"X-Error-Code": "RepoNotFound"})
        commit = hub.heads[name] if revision == "main" else revision
        if not (folder := hub.root / commit).is_dir():
            return self._answer(404, {"X-Error-Code": "RevisionNotFound"})
        if action == "tree":
            entries = [
                {
                    "type": "file",
                    "path": str(own.relative_to(folder)),
                    "size": own.stat().st_size,
                    "oid": _etag(own),
                }
                for own in folder.rglob("*")
                if own.is_file()
            ]
            return self._answer(200, {}, json.dumps(entries).encode())
        if name in hub.gated:
            return self._answer(401, {"X-Error-Code": "GatedRepo"})
        if not (folder / file).is_file():
            return self._answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        headers = {"X-Repo-Commit": commit, "ETag": f'"{_etag(folder / file)}"'}
        return self._answer(200, headers, (folder / file).read_bytes())

    do_HEAD = do_GET

    def _answer(self, status, headers, content=b""):
        self.send_response(status)
        for key, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


def _etag(path):
    content = path.read_bytes()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
