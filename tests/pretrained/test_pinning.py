"""Encoders from a hub: pinning, failures, and what `init` writes."""

import json
import shutil
from pathlib import Path

import pytest

from stagework.cli.main import main
from stagework.config.encoder import ENCODERS, MULTILINGUAL_ENCODER
from stagework.config.overrides import parse_overrides
from stagework.config.params import read_yaml
from stagework.config.settings import parse_settings
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.sources.downloads import Download
from tests.encoders import reviews, use_encoder, write_encoder, write_photos
from tests.project.test_dvc import ran
from tests.projects import PREPARATION, PROJECT_STAGES, STAGES, Project

EMBED = ("ingest", "pin", "embed")
CARD = {"README.md": "---\nlanguage: [multilingual, en, de]\n---\n"}


def locked():
    return json.loads(paths.ENCODER_LOCK.read_text())["encoder"]["revision"]


def test_a_name_stays_at_its_revision_until_that_is_changed(project, hub):
    first = hub.publish("us/tiny", "sentence", files={"own.py": "", "pytorch_model.bin": ""})
    before = use_encoder(project, "bert", encoder="us/tiny").run(*EMBED).outputs(["data/embedded"])
    assert locked() == first
    assert not [path for path in hub.requested if path.endswith((".py", ".bin"))]

    second = hub.publish("us/tiny", "sentence", seed=1)
    project.set({"model": "bag"}).run(*EMBED).set({"model": None})
    assert project.run(*EMBED).outputs(["data/embedded"]) == before
    project.set({"encoder": f"us/tiny@{second}"}).run(*EMBED)
    assert (locked(), project.outputs(["data/embedded"]) != before) == (second, True)

    hub.stop()
    assert (
        project.set({"encoder": f"us/tiny@{first}"}).run(*EMBED).outputs(["data/embedded"])
        == before
    )


def test_a_busy_hub_is_asked_again_and_what_it_gave_is_found_offline(project, hub):
    commit, hub.refusals = hub.publish("us/tiny", "sentence"), 2
    before = use_encoder(project, "bert", encoder="us/tiny").run(*EMBED).outputs(["data/embedded"])
    hub.stop()
    paths.ENCODER_LOCK.unlink()  # as in a second project
    assert (project.run(*EMBED).outputs(["data/embedded"]), locked()) == (before, commit)


def test_weights_that_were_never_fetched_are_not_said_to_be_pickled(project, hub):
    hub.publish("us/tiny", "sentence")
    use_encoder(project, "bert", encoder="us/tiny").run("ingest", "pin")
    hub.stop()
    with pytest.raises(StageworkError, match=r"cannot be reached .* its cache lacks us/tiny"):
        project.run("embed")


def test_a_folder_is_pinned_by_its_own_content_alone(project):
    before = use_encoder(project, "bert").run("ingest", "pin") and locked()
    project.write("models/pretrained/other.safetensors", "")
    assert (project.set({"encoder": "models/pretrained/bert"}).run("pin") and locked()) == before
    write_encoder("bert", Path("models/pretrained/bert"), seed=1)
    assert (project.run("pin") and locked()) != before


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        ("us/tinny", "hub has no such model that you may read. Check the name"),
        ("us/tinny@{commit}", "hub has no such model"),
        ("not a name", "hub has no such model"),
        ("us/tiny@v9", "has no such revision"),
        ("us/tiny@" + "0" * 40, "has no such revision"),
        ("us/secret", "us/secret is gated. Accept its terms"),
        ("us/secret@{commit}", "us/secret is gated"),
        ("models/pretrained/absent", "does not exist. Put it under models/pretrained/"),
        ("data/raw", "is outside models/pretrained/"),
    ],
)
def test_a_wrong_name_is_explained(project, hub, encoder, message):
    hub.publish("us/tiny", "bert")
    commit = hub.publish("us/secret", "bert")
    hub.gated.add("us/secret")
    with pytest.raises(StageworkError, match=f"^encoder: .*{message}"):
        use_encoder(project, "bert", encoder=encoder.format(commit=commit)).run(*EMBED)


@pytest.mark.parametrize("encoder", ["us/tiny", "us/tiny@" + "0" * 40])
def test_no_network_is_explained(project, hub, encoder):
    hub.stop()
    with pytest.raises(StageworkError, match=r"hub cannot be reached .* models/pretrained/"):
        use_encoder(project, "bert", encoder=encoder).run(*EMBED)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"task": "images", "model": "probe", "encoder": "None"}, "probe needs a pretrained"),
        ({"task": "melody", "encoder": "a/b"}, "the task melody cannot use one"),
        ({"task": "text", "encoder": "a/b", "train": {"weight_norm": True}}, "would undo the"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(params, message):
    with pytest.raises(StageworkError, match=message):
        parse_settings(params)


def test_a_model_from_scratch_leaves_the_encoder_unused(text, capsys):
    plain = text.train({"model": "bag"})
    text.set({"encoder": "us/absent"}).run("pin", "embed", "normalise", "chunk")
    assert "bag does not use the encoder" in capsys.readouterr().out
    assert all((plain[name] == value).all() for name, value in text.train().items())


def test_an_own_model_keeps_its_name_and_recipe(project):
    project.write("custom/models/finetune.py", "")
    own, usual = (parse_settings({"task": "text", "model": model}) for model in ("finetune", None))
    assert (own.lr, own.batch_size, own.epochs) == (usual.lr, usual.batch_size, usual.epochs)
    project.write("custom/models/probe.py", "")
    with pytest.raises(StageworkError, match=r"custom/models/probe\.py hides"):
        use_encoder(project, "bert").run(*PREPARATION, "train")


def test_vectors_from_the_hub_stay_at_their_revision(text, hub):
    first = hub.publish("us/tiny", "bert")
    text.set({"tasks.text.normalise.vectors": "hf:us/tiny"})
    before = text.run("pin", "normalise").outputs(["data/normaliser"])
    assert json.loads(paths.ENCODER_LOCK.read_text())["vectors"] == {
        "hf:us/tiny": f"hf:us/tiny@{first}"
    }
    hub.publish("us/tiny", "bert", seed=1)
    text.set({"model": "majority"}).run("pin").set({"model": None})
    assert text.run("pin", "normalise").outputs(["data/normaliser"]) == before
    paths.ENCODER_LOCK.unlink()
    assert text.run("pin", "normalise").outputs(["data/normaliser"]) != before


@pytest.mark.parametrize("vectors", [None, "glove.840B", "hf:us/tiny"])
def test_the_majority_model_downloads_nothing(project, hub, monkeypatch, vectors):
    monkeypatch.delattr(Download, "fetch")
    project.write("data/raw/a.csv", reviews())
    project.set({"task": "text", "data": "data/raw/a.csv", "model": "majority"})
    project.set({"tasks.text.normalise.vectors": vectors}).run(*STAGES)
    assert project.metrics()["accuracy"] == project.metrics()["baseline"]["majority"]["accuracy"]
    assert not hub.requested


@pytest.fixture
def init(tmp_path, hub, monkeypatch):
    """Runs `init` on a table of reviews, and gives the params that it wrote."""
    monkeypatch.chdir(tmp_path)
    Path("reviews.csv").write_text(reviews())
    hub.publish(ENCODERS["text"].usual, "sentence")
    hub.publish(ENCODERS["image"].usual, "dinov2")
    hub.publish(MULTILINGUAL_ENCODER, "multilingual", files=CARD)

    def run(*options, task="text", data="reviews.csv"):
        main(["init", "mine", "--task", task, "--data", data, *options])
        return read_yaml(Path("mine/params.yaml"))

    return run


@pytest.mark.parametrize("task", ["text", "images"])
@pytest.mark.parametrize("origin", ["init", "clone"])
def test_the_users_own_data_gets_the_default_encoder(init, hub, task, origin, tmp_path):
    write_photos(Path("photos"), 2, 2)
    data = "reviews.csv" if task == "text" else "photos"
    if origin == "init":
        init(task=task, data=data)
    else:
        Project.create(tmp_path / "mine").set({"task": task, "data": f"data/raw/{data}"})
        shutil.move(data, "mine/data/raw")
    name = ENCODERS["text" if task == "text" else "image"].usual
    assert pinned(tmp_path) == {"name": name, "revision": hub.heads[name], "is_folder": False}


def pinned(tmp_path):
    Project(tmp_path / "mine").run("ingest", "pin")
    return json.loads(Path("mine/encoder.lock").read_text()).get("encoder")


@pytest.mark.parametrize(
    "options", [["--encoder", "none"], ["--data", "toy"], ["-S", "model=bag"]], ids=str
)
def test_no_hub_is_asked_where_no_encoder_is_wanted(init, hub, options, tmp_path):
    init(*options)
    assert (pinned(tmp_path), hub.requested) == (None, [])


@pytest.mark.parametrize("options", [[], ["--encoder", ENCODERS["text"].usual]], ids=len)
def test_a_project_made_without_a_hub_gets_its_encoder_later(init, options, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        init(*options)
    assert pinned(tmp_path)["name"] == ENCODERS["text"].usual


@pytest.mark.parametrize("sentence", ["Das Essen war kalt und viel zu teuer", "很好吃"])
def test_the_default_follows_the_language_of_the_named_column(init, sentence, tmp_path, capsys):
    Path("other.csv").write_text("Bewertung;Note\n" + f"{sentence};1\n" * 20)
    columns = ["-S", "tasks.text.ingest.text=Bewertung", "-S", "++tasks.text.ingest.label=Note"]
    init(*columns, data="other.csv")
    assert pinned(tmp_path)["name"] == MULTILINGUAL_ENCODER
    assert "not English, so the encoder is multilingual" in capsys.readouterr().out


def test_init_copies_an_encoders_folder(init):
    write_encoder("bert", Path("elsewhere/bert"))
    assert init("--encoder", "elsewhere/bert")["encoder"] == "models/pretrained/bert"
    assert Path("mine/models/pretrained/bert/model.safetensors").is_file()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--encoder", "us/absent"], "hub has no such model"),
        (["--encoder", ENCODERS["image"].usual], "encodes images, and this task has texts"),
        (["--task", "melody", "--encoder", "a/b"], "cannot use one"),
        (["--encoder", "none", "-S", "model=probe"], "needs a pretrained encoder"),
        (["-S", "tasks.text.ingest.lable=x"], "lable is not a setting. Did you mean 'label'"),
        (["-S", "lr=fast"], "lr is 'fast'"),
        (["-S", "lr"], "write it like"),
        (["-S", "seed.x=1"], "seed is a value"),
        (["-S", "train.keep_best=[a"], "close the brackets"),
    ],
)
def test_init_makes_nothing_from_a_mistake(init, options, message, capsys):
    with pytest.raises(SystemExit):
        init(*options)
    assert message in capsys.readouterr().err
    assert not Path("mine").exists()


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *(
            (text, text)
            for text in ("#2", "Note: 1 # ü", "no", "007", "05", "2024-01-02", "a=b", "*x")
        ),
        *{
            "1e-5": 1e-5,
            "0.5": 0.5,
            "12": 12,
            "[a, 2]": ["a", 2],
            "'1'": "1",
            "True": True,
            "": None,
        }.items(),
    ],
)
def test_a_setting_keeps_its_value(written, value):
    assert parse_overrides([f"+a.b={written}"]) == {"a.b": value}


@pytest.mark.slow
def test_from_init_to_a_prediction_with_no_hub(init, hub, tmp_path):
    Project(tmp_path).shell("stagework init mine --task text --data reviews.csv -S split.valid=0.2")
    project = Project(tmp_path / "mine")
    output = project.shell("dvc repro")
    assert ran(output) == list(PROJECT_STAGES)
    assert "Chose the network probe, since" in output
    project.commit()

    assert ran(project.shell("dvc exp run -S lr=0.01")) == ["library", "train", "blend", "evaluate"]
    assert "embed" not in ran(project.shell("dvc exp run -S fold=1 -S seed=1"))
    later = f"{ENCODERS['text'].usual}@{hub.publish(ENCODERS['text'].usual, 'sentence', 1)}"
    assert "embed" in ran(
        project.shell(f"dvc exp run -S encoder={later} -S model=lora -S fold=null")
    )
    assert later in project.shell("stagework compare main")

    hub.stop()
    shutil.rmtree(tmp_path / "hub-cache")
    shutil.move(project.root / "models/current/best", tmp_path / "shipped")
    shutil.rmtree(project.root)
    table = Project(tmp_path).shell("stagework predict shipped reviews.csv").splitlines()
    assert (table[0], len(table)) == ("id,text,label,p_bad,p_good,p_mixed,error", 151)
