"""Train with early stopping, in this process or in several."""

from stagework.config.settings import settings_for_training
from stagework.project.stage_inputs import StageInputs
from stagework.training.distributed.launch import launch, processes_to_launch
from stagework.training.run import train


def run(inputs: StageInputs) -> None:
    if processes := processes_to_launch():
        launch(processes, str(__package__), "train")
    else:
        train(settings_for_training(inputs.params), inputs.files(), inputs.check_unchanged)
