"""Log the settings, the curves and the test measures to Weights & Biases."""

import os

import wandb

from stagework import toolkit


class Settings(toolkit.Section):
    project: str = "stagework"


class Callback:
    def __init__(self, settings):
        self.project = settings.project

    def open(self, run):
        """The id is the same after a resume, so the run goes on."""
        # DVC_ROOT is your workspace, also while an experiment runs in a copy of it.
        folder = os.path.join(os.environ.get("DVC_ROOT", "."), ".stagework")
        self.tracked = wandb.init(
            project=self.project,
            id=run.id,
            resume="allow",
            name=os.environ.get("DVC_EXP_NAME"),
            config=run.settings,
            dir=os.path.realpath(folder),
        )

    def on_start(self, run):
        if run.is_main:
            self.open(run)

    def on_validation(self, run, measures):
        if run.is_main and run.step >= self.tracked.step:  # a killed run repeats its last steps
            valid = {f"valid/{name}": value for name, value in measures.items()}
            values = {"lr": run.lr, "train/loss": run.train_loss, **valid}
            self.tracked.log(values, step=run.step, commit=True)

    def on_end(self, run):
        if run.is_main:
            self.tracked.finish()

    def on_test(self, run, measures):
        self.open(run)
        self.tracked.summary.update({f"test/{name}": value for name, value in measures.items()})
        self.tracked.finish()
