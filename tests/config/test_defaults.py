"""There is one set of defaults, and the schemas hold it."""

from copy import deepcopy

import pytest
from ruamel.yaml import YAML

from stagework.config.encoder import ENCODERS
from stagework.config.params import read_yaml
from stagework.config.settings import flattened, parse_settings
from stagework.core.errors import StageworkError
from stagework.project.templates import project_params
from tests.projects import REPOSITORY, TASKS


def without(params, key):
    place = params = deepcopy(params)
    *sections, last = key.split(".")
    for section in sections:
        place = place[section]
    del place[last]
    return params


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("origin", ["clone", "init"])
def test_deleting_any_line_of_the_params_changes_no_setting(task, origin):
    params = YAML(typ="safe").load(project_params(task, None))
    if origin == "clone":
        params = read_yaml(REPOSITORY / "params.yaml") | {"task": task}
    keys = flattened(params).keys() - {"task"}
    assert len(keys) > 20
    settings = parse_settings(params)
    assert settings == parse_settings({"task": task})
    assert not [key for key in keys if parse_settings(without(params, key)) != settings]


@pytest.mark.parametrize(
    ("params", "kind"),
    [
        ({"task": "text", "data": "data/raw/mine.csv"}, "text"),
        ({"task": "images", "data": "data/raw/photos"}, "image"),
        ({"task": "text", "data": "toy", "model": "probe"}, "text"),
        ({"task": "text", "data": "toy"}, None),
        ({"task": "text", "data": "data/raw/mine.csv", "encoder": "none"}, None),
        ({"task": "text", "data": "data/raw/mine.csv", "model": "bag"}, None),
        ({"task": "volumes", "data": "data/raw/scans"}, None),
        (
            {"task": "text", "data": "a/b", "tasks": {"text": {"normalise": {"vectors": "none"}}}},
            None,
        ),
    ],
)
def test_an_empty_encoder_means_the_default_for_the_users_own_files(params, kind):
    assert parse_settings(params).encoder == (kind and ENCODERS[kind].usual)


@pytest.mark.parametrize(
    "params",
    [
        {"split": {"stable": True}},
        {"split": {"leaks": "report"}},
        {"tasks": {"orchestration": {"model": {"playable": False}}}},
        {"tasks": {"orchestration": {"train": {"own_past": 0}}}},
        {"tasks": {"text": {"model": {"scaled_intra": False}}}},
    ],
    ids=str,
)
def test_a_retired_setting_is_refused_with_the_step_to_take(params):
    (key,) = flattened(params)
    with pytest.raises(StageworkError, match=f"{key}: that setting is retired.*stagework upgrade"):
        parse_settings(params)


@pytest.mark.parametrize("data", ["vessel", "data/raw/a.npz", "data/raw/scans"])
@pytest.mark.parametrize("model", [None, "auto"])
def test_the_target_chooses_the_model_of_scans_and_its_recipe(data, model):
    params = {"task": "volumes", "data": data, "model": model}
    masks, classes = (
        parse_settings(params, facts={key: [0, 1]}) for key in ("mask_values", "labels")
    )
    assert (masks.model, masks.batch_size, masks.epochs) == ("unet", 4, 14)
    assert (classes.model, classes.batch_size, classes.epochs) == ("poolnet", 32, 36)
