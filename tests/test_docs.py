"""The docs against the code."""

import re

import pytest
from ruamel.yaml import YAML

from stagework.config.registry import task_names
from stagework.config.settings import parse_settings
from stagework.config.split import SplitSettings
from stagework.config.train import (
    AugmentSettings,
    ObjectiveSettings,
    OptimiserSettings,
    ParameterGroupSettings,
    PretrainedSettings,
    TrainSettings,
)
from tests.projects import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def defaults():
    """The defaults in the code, under the headings of docs/settings.md."""
    shared = TrainSettings().model_dump(mode="json")
    tables = {
        "split": SplitSettings().model_dump(mode="json"),
        "train": {**shared, "optimiser": shared["optimiser"][0]["name"]},
        "train.optimiser": {**OptimiserSettings(name="sgd").model_dump(mode="json"), "name": None},
        "train.parameter_groups": {**ParameterGroupSettings(match="").model_dump(), "match": None},
        "train.objectives": ObjectiveSettings().model_dump(mode="json"),
        "train.init_from": {**PretrainedSettings(path="").model_dump(mode="json"), "path": None},
        "augment": AugmentSettings().model_dump(mode="json"),
    }
    for task in task_names():
        sections = parse_settings({"task": task}).sections.model_dump(mode="json")
        if task == "volumes":
            sections["model"]["pooling"] = None  # the model's recipe fills it
        tables[f"tasks.{task}"] = {
            f"{section}.{key}": None if key == "augment" else value
            for section, values in sections.items()
            for key, value in values.items()
            if section != "train" or (key, value) not in shared.items()
        }
    return tables


def documented():
    """The defaults that docs/settings.md lists. A task's own rows override the shared ones."""
    tables = {}
    for part in re.split(
        r"^#+ ", (REPOSITORY / "docs/settings.md").read_text(), flags=re.MULTILINE
    ):
        rows = re.findall(r"^\| `([\w.]+)` \| (?:`(.*?)` )?\|", part, flags=re.MULTILINE)
        tables[part.split("\n")[0]] = {
            key: YAML(typ="safe").load(value.replace(r"\|", "|")) for key, value in rows
        }
    for task in task_names():
        shared = tables["Every task"]
        if task in ("text", "images", "audio", "volumes", "table"):
            shared = shared | tables["Every task with labels"]
        tables[f"tasks.{task}"] = shared | tables[f"tasks.{task}"]
    return tables


@pytest.mark.parametrize("heading", defaults())
def test_every_setting_is_listed_with_its_default(heading):
    assert documented()[heading] == defaults()[heading]


@pytest.mark.parametrize("task", task_names())
def test_every_model_is_listed_with_its_recipe(task):
    page = (REPOSITORY / "docs/settings.md").read_text()
    for model, recipe in parse_settings({"task": task}).sections.recipes.items():
        numbers = f"{recipe.lr} . {recipe.batch_size} . {recipe.epochs}"
        assert f"`{model}`" in (REPOSITORY / f"docs/{task}.md").read_text()
        is_untrained = model in ("majority", "repeat", "random", "rule", "ngram", "counts")
        assert (
            is_untrained or not recipe.epochs or re.search(f"{task} .*`{model}`.* {numbers} ", page)
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([\w-]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.sub("[?,`]", "", path.read_text().lower())
            assert f"# {anchor.replace('-', ' ')}\n" in headings, anchor


@pytest.mark.slow
def test_the_own_data_page_works_as_typed(project):
    commands = re.search(
        r"```sh\n(.*?)```", (REPOSITORY / "docs/own-data.md").read_text(), re.DOTALL
    )[1]
    assert "new.txt:1,The soup was lovely,High," in project.under_dvc().shell(f"set -e\n{commands}")
