"""Make the model that ships: the best blend of the candidates, or else the trained network."""

import os
import shutil
from pathlib import Path

from stagework.config.settings import settings_for_training
from stagework.core import paths
from stagework.core.files import copy_tree, write_atomically, write_json
from stagework.project.stage_inputs import StageInputs


def run(inputs: StageInputs) -> None:
    settings = settings_for_training(inputs.params)
    copy_tree(paths.TRAINED, paths.MODELS, _link, [paths.TRAINED_VALIDATION.name])
    write_atomically(paths.VALIDATION, paths.TRAINED_VALIDATION.read_bytes())
    # Also without candidates, since DVC warns of an empty folder.
    write_json(paths.BLEND / "model.json", {"model": settings.model})
    if settings.sections.fitted_models:
        from stagework.devices.setup import choose_device, set_up  # these import torch
        from stagework.training.blending import Blender

        set_up(device := choose_device(), settings.train)
        Blender(settings, device).run()


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # some file systems have no hard links
        shutil.copyfile(source, target)
