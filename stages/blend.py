"""Make the model that ships: the best blend of the candidates, or else the trained network."""

from stagework.config.settings import settings_for_training
from stagework.core import paths
from stagework.core.files import copy_tree, link_or_copy, write_atomically, write_json
from stagework.project.stage_inputs import StageInputs


def run(inputs: StageInputs) -> None:
    settings = settings_for_training(inputs.params)
    copy_tree(paths.TRAINED, paths.MODELS, link_or_copy, [paths.TRAINED_VALIDATION.name, "seed_*"])
    write_atomically(paths.VALIDATION, paths.TRAINED_VALIDATION.read_bytes())
    # Also without candidates, since DVC warns of an empty folder.
    write_json(paths.BLEND / "model.json", {"model": settings.model})
    if settings.blends or not settings.has_network:
        from stagework.devices.memory import memory_advice  # these import torch
        from stagework.devices.setup import choose_device, set_up
        from stagework.training.blending import Blender

        set_up(device := choose_device(), settings.train)
        with memory_advice():
            Blender(settings, device).run()
