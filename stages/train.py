"""Train with early stopping, in this process or in several."""

from typing import Any

from stagework.core.inputs import StageInputs
from stagework.core.settings import Settings
from stagework.engine.launch import launch, processes_to_launch
from stagework.engine.run import train


def run(settings: Settings[Any], inputs: StageInputs) -> None:
    if processes := processes_to_launch():
        launch(processes, str(__package__), "train")
    else:
        train(settings, inputs)
