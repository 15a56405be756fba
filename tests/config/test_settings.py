from dataclasses import replace

import pytest

from stagework.config.overrides import parse_overrides
from stagework.config.params import read_yaml
from stagework.config.settings import check_params, load_settings, parse_settings
from stagework.core import paths
from stagework.core.errors import StageworkError
from tests.projects import TASKS


@pytest.mark.parametrize("task", TASKS)
def test_the_shipped_file_is_valid_and_survives_a_card(project, task):
    project.set({"task": task})
    settings = load_settings()
    assert check_params(read_yaml(paths.PARAMS), every_task=True) == (task, settings.model)
    assert parse_settings(settings.of_training()) == replace(settings, blends=False, implied=())


def test_a_task_section_overrides_train_which_overrides_the_recipe(project):
    project.set(
        {"task": "text", "train.patience": 7, "train.clip_norm": 2, "tasks.text.train.clip_norm": 3}
    )
    train = load_settings().train
    assert (train.schedule.name, train.patience, train.clip_norm) == ("cosine", 7, 3)


def test_numbers_are_read_as_dvc_writes_them(project):
    project.write("params.yaml", "\ufefflr: 1e-05\r\nepochs: 1000.0\r\ndata: ''\r\n")
    settings = load_settings()
    assert (settings.lr, settings.epochs, settings.data) == (1e-5, 1000, "quartets")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"lr": 0}, "lr is 0, but it should be greater than 0"),
        ({"lr": True}, "lr is True"),
        ({"lr": float("nan")}, "lr is nan"),
        ({"batch_size": 2.5}, "batch_size is 2.5"),
        ({"model": "recurent"}, "Did you mean 'recurrent'"),
        ({"fold": 5}, "Use 0 to 4"),
        ({"train.patience": -1}, "yaml: train.patience is -1"),
        ({"train.optimizer": "sgd"}, "Did you mean 'optimiser'"),
        ({"train.trainable": "("}, "not a regular expression"),
        ({"train.schedule": "table"}, "go together"),
        ({"train.schedule": {"name": "cosine", "T_max": 9}}, "cosine takes no arguments"),
        ({"custom.focal.gamma": 1}, "custom.focal: there is no focal.py"),
        ({"train": 3}, "train is 3"),
        ({"split.test": 0.95}, "add up to less than 1"),
        ({"tasks.text.model.hiden": 3}, "tasks.text.model.hiden is not a setting"),
        ({"tasks.text.train.patience": 0}, "tasks.text.train.patience is 0"),
        ({"tasks.text.modle": {"hidden": 3}}, "tasks.text.modle is not a setting"),
        ({"tasks.txt.model.hidden": 3}, "Did you mean 'text'"),
    ],
)
def test_a_mistake_is_named(project, values, expected):
    project.set(values)
    with pytest.raises(StageworkError, match=expected):
        check_params(read_yaml(paths.PARAMS), every_task=True)


@pytest.mark.parametrize("content", ["lr: 1\n\tseed: 2\n", "lr: 1\nlr: 2\n"])
def test_broken_yaml_is_named_by_line(project, content):
    project.write("params.yaml", content)
    with pytest.raises(StageworkError, match="line 2"):
        load_settings()


def test_a_prefix_can_be_renamed_to_nothing():
    settings = parse_settings({"train": {"init_from": {"path": "x", "rename": {"module.": ""}}}})
    assert settings.train.init_from[0].rename == {"module.": ""}


def test_an_override_keeps_text_that_only_looks_like_yaml():
    given = ["text=007", "separator=,", "label=#2", "primer=[60, -2]", "temperature=0.8"]
    assert list(parse_overrides(given).values()) == ["007", ",", "#2", [60, -2], 0.8]
