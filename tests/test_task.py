"""The interface of a task: its list of models."""

import pytest

from stagework.config import registry
from tests.projects import TASKS, same_weights
from tests.toys import OF_POSITIONS


@pytest.mark.parametrize("task", TASKS)
def test_every_model_with_a_recipe_can_be_built(task):
    recipes, learner = (registry.task_part(task, part) for part in ("Settings", "Learner"))
    others = recipes.recipes.keys() - recipes.fitted_models - learner.models.keys()
    assert {(task, model) for model in others} <= OF_POSITIONS


def test_a_model_is_added_to_a_task_by_two_entries(text, monkeypatch):
    settings, learner = (registry.task_part("text", part) for part in ("Settings", "Learner"))
    monkeypatch.setitem(learner.models, "second_bag", learner.models["bag"])
    monkeypatch.setitem(settings.recipes, "second_bag", settings.recipes["bag"])
    assert same_weights(text.train({"model": "second_bag"}), text.train({"model": "bag"}))


def test_a_projects_own_model_may_bring_its_recipe(text):
    source = "from stagework import toolkit\nbuild = lambda learner: learner.build('bag')\n"
    text.write("custom/models/plain.py", source)
    text.write("custom/models/slow.py", source + "recipe = toolkit.Recipe(1e-5, batch_size=300)\n")
    for model, expected in (("plain", (1e-3, 30)), ("slow", (1e-5, 6))):
        text.train({"model": model})
        assert (text.card()["settings"]["lr"], text.card("last")["step"]) == expected
