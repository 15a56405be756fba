"""The interface of a task: its released names, and its list of models."""

import pytest

from stagework import toolkit
from stagework.config import registry
from tests.projects import TASKS, same_weights


@pytest.mark.parametrize(
    ("base", "names"),
    [
        (toolkit.Learner, ("chances", "sampling_weights")),
        (toolkit.Learner, ("merit", "example_scores")),
        (toolkit.Encoder, ("encoding", "make_transform")),
    ],
)
@pytest.mark.parametrize("first", [0, 1])
def test_a_renamed_method_is_overridden_and_called_under_either_name(base, names, first):
    given, other = names[first], names[1 - first]
    mixin = type("Mixin", (), {given: lambda self, value: value + 1})
    parent = type("Parent", (mixin, base), {})
    child = type(
        "Child", (parent,), {other: lambda self, value: 2 * getattr(parent, other)(self, value)}
    )
    assert not set(names) & parent.__abstractmethods__
    assert [getattr(kind, name)(None, 1) for kind in (parent, child) for name in names] == [
        2,
        2,
        4,
        4,
    ]


@pytest.mark.parametrize(
    "source",
    [
        "class Encoder(toolkit.Encoder): fit = encoding = is_meant = 1\nclass Preprocessor: pass",
        "class Encoder: pass\nclass Preprocessor(toolkit.Preprocessor): is_meant = True",
        "Encoder = toolkit.Encoder\nclass Preprocessor(Encoder): is_meant = True",
    ],
)
def test_a_tasks_preprocessor_is_found_under_either_name(project, source):
    project.write("custom/tasks/mine.py", f"from stagework import toolkit\n{source}\n")
    assert registry.task_part("mine", "Preprocessor").is_meant


@pytest.mark.parametrize("task", TASKS)
def test_every_model_with_a_recipe_can_be_built(task):
    recipes, learner = (registry.task_part(task, part) for part in ("Settings", "Learner"))
    assert recipes.recipes.keys() <= learner.models.keys()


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
