"""Train with early stopping, in this process or in several."""

from stagework.config.settings import settings_for_training
from stagework.core import paths
from stagework.core.files import write_csv, write_json
from stagework.core.log import say
from stagework.project.stage_inputs import StageInputs
from stagework.training.distributed.launch import launch, processes_to_launch
from stagework.training.run import train


def run(inputs: StageInputs) -> None:
    settings = settings_for_training(inputs.params)
    in_use = vars(settings.sections.custom)
    for name in sorted((inputs.params.get("custom") or {}).keys() - in_use.keys()):
        say(f"custom.{name} has no effect, since neither model nor train names {name}.")
    if not settings.has_network:  # the stage `baseline` has fitted all that is wanted
        cause = "effort is quick" if settings.blends else f"the model is {settings.model}"
        say(f"No network is trained, since {cause}.")
        write_json(paths.TRAINED_VALIDATION, {})
        write_csv(paths.CURVES, ["step", "epoch", "train_loss", "valid_loss", "monitored"], [])
    elif processes := processes_to_launch():
        launch(processes, str(__package__), "train")
    else:
        train(settings, inputs.files(), inputs.check_unchanged)
