"""Scratch projects, whose stages run in this process, in their own, or under DVC."""

import contextlib
import importlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import safetensors.torch
import torch
from ruamel.yaml import YAML

from stagework.config.settings import load_settings
from stagework.project.stage_inputs import StageInputs
from stagework.training.context import RunContext
from stagework.training.distributed.process_group import ProcessGroup

REPOSITORY = Path(__file__).parents[1]
PREPARATION = ("ingest", "split", "pin", "embed", "normalise", "chunk")
STAGES = (*PREPARATION, "baseline", "train", "blend", "evaluate")
PROJECT_STAGES = ("library", *STAGES)
SMALL = {
    "text": {"model": "decomposable", "tasks.text.model.hidden": 16, "epochs": 3},
    "orchestration": {"tasks.orchestration.model.hidden": 16, "epochs": 3, "batch_size": 64},
    "melody": {"tasks.melody.model.hidden": 16, "epochs": 3, "batch_size": 4},
    "images": {
        "model": "resnet",
        "tasks.images.model.width": 4,
        "tasks.images.train.min_epoch_examples": 0,
        "epochs": 3,
        "batch_size": 16,
    },
    "volumes": {
        "tasks.volumes.model.width": 4,
        "tasks.volumes.train.min_epoch_examples": 0,
        "epochs": 3,
        "batch_size": 2,
    },
}
TASKS = list(SMALL)


def environment(**more):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    identity = {
        f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }
    return {
        **os.environ,
        "PATH": path,
        "DVC_NO_ANALYTICS": "1",
        "COLUMNS": "200",
        **identity,
        **more,
    }


def wait_until(condition, seconds=120):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up, "waited in vain"
        time.sleep(0.02)


def same_weights(first, second, **tolerance):
    return first.keys() == second.keys() and all(
        torch.allclose(first[name], second[name], **{"rtol": 0, "atol": 0, **tolerance})
        for name in first
    )


class Project:
    def __init__(self, root):
        self.root = root

    @classmethod
    def create(cls, root):
        for folder in ("data/raw", "models/pretrained", "custom/tasks", "custom/models"):
            (root / folder).mkdir(parents=True)
            (root / folder / ".gitkeep").touch()
        for name in ("params.yaml", "dvc.yaml", ".gitignore", ".dvcignore"):
            shutil.copy(REPOSITORY / name, root)
        return cls(root)

    def with_code(self):
        for name in ("stagework", "stages"):
            shutil.copytree(REPOSITORY / name, self.root / name, dirs_exist_ok=True)
        return self

    def under_dvc(self):
        self.with_code()
        self.shell("git init -q -b main && dvc init -q")
        shutil.copy(REPOSITORY / ".dvc/config", self.root / ".dvc")
        self.commit()
        return self

    def commit(self):
        self.shell("git add -A && git commit -qm change")

    def set(self, values):
        yaml = YAML(typ="safe")
        yaml.default_flow_style = False
        yaml.sort_base_mapping_type_on_output = False
        params = yaml.load(self.root / "params.yaml")
        for key, value in values.items():
            *sections, last = key.split(".")
            place = params
            for section in sections:
                place[section] = place.get(section) or {}
                place = place[section]
            place[last] = value
        yaml.dump(params, self.root / "params.yaml")
        return self

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def declared_outputs(self, stage):
        definition = YAML(typ="safe").load(self.root / "dvc.yaml")["stages"][stage]
        entries = (
            entry for kind in ("outs", "metrics", "plots") for entry in definition.get(kind, [])
        )
        return [entry if isinstance(entry, str) else next(iter(entry)) for entry in entries]

    def clear_outputs(self, stage):
        cleared = [name for name in self.declared_outputs(stage) if name != "encoder.lock"]
        for path in map(self.root.joinpath, cleared):  # as by DVC, for which that file persists
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    def run(self, *stages):
        """Run the stages. `train` is always followed by `blend`, which fills models/current."""
        if "train" in stages and "blend" not in stages:
            after = stages.index("train") + 1
            stages = (*stages[:after], "blend", *stages[after:])
        with contextlib.chdir(self.root):
            for stage in stages:
                self.clear_outputs(stage)
                importlib.import_module(f"stages.{stage}").run(StageInputs(stage))
        return self

    def train(self, values=None, model="last"):
        """The weights after training with these settings changed."""
        return self.set(values or {}).run("train").weights(model)

    def context(self, device="cpu"):
        with contextlib.chdir(self.root):
            return RunContext.open(load_settings(), torch.device(device), ProcessGroup())

    def start(self, command, **variables):
        return subprocess.Popen(
            ["bash", "-c", command],
            cwd=self.root,
            env=environment(**variables),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def shell(self, command, fails=False, **variables):
        process = self.start(command, **variables)
        output = process.communicate(timeout=400)[0]
        assert (process.returncode != 0) == fails, output
        assert "Traceback" not in output, output
        return output

    def weights(self, model="best"):
        return safetensors.torch.load(
            (self.root / "models/trained" / model / "weights.safetensors").read_bytes()
        )

    def card(self, model="best"):
        return json.loads((self.root / "models/current" / model / "card.json").read_text())

    def metrics(self, name="metrics"):
        (values,) = json.loads((self.root / f"reports/{name}.json").read_text()).values()
        return values

    def table(self, name):
        return pd.read_csv(self.root / name, keep_default_na=False, na_values=[""])

    def curves(self):
        return self.table("reports/curves.csv")

    def checkpoints(self):
        return sorted(self.root.glob(".stagework/runs/*/checkpoint-*.safetensors"))

    def outputs(self, folders=("models", "reports")):
        files = (path for folder in folders for path in (self.root / folder).rglob("*"))
        return {
            str(path.relative_to(self.root)): path.read_bytes() for path in files if path.is_file()
        }
