"""Log the settings, the curves and the test measures to MLflow."""

import os
import re

from mlflow import MlflowClient

from stagework import toolkit


class Settings(toolkit.Section):
    experiment: str = "stagework"


def allowed(name):  # a measure's name may hold a label
    return re.sub(r"[^\w./ -]", "_", name)


class Callback:
    def __init__(self, settings):
        # DVC_ROOT is your workspace, also while an experiment runs in a copy of it.
        folder = os.path.join(os.environ.get("DVC_ROOT", "."), ".stagework")
        os.makedirs(folder, exist_ok=True)
        local = f"sqlite:///{os.path.realpath(folder)}/mlflow.db"
        self.store, self.name = os.environ.get("MLFLOW_TRACKING_URI", local), settings.experiment

    def open(self, run):
        """Find the run by its id, so that it goes on after a resume, or else make it."""
        self.client = client = MlflowClient(self.store)
        known = client.get_experiment_by_name(self.name)
        experiment = known.experiment_id if known else client.create_experiment(self.name)
        if found := client.search_runs([experiment], f"tags.stagework = '{run.id}'"):
            self.id = found[0].info.run_id
            return
        name = os.environ.get("DVC_EXP_NAME", run.id)
        self.id = client.create_run(experiment, None, {"stagework": run.id}, name).info.run_id
        for key, value in run.settings.items():
            if value is not None:
                client.log_param(self.id, allowed(key), value)

    def log(self, values, step=0):
        for name, value in values.items():
            steps = [point.step for point in self.client.get_metric_history(self.id, allowed(name))]
            if value is not None and step not in steps:  # a killed run repeats its last steps
                self.client.log_metric(self.id, allowed(name), value, step=step)

    def on_start(self, run):
        if run.is_main:
            self.open(run)

    def on_validation(self, run, measures):
        if run.is_main:
            valid = {f"valid/{name}": value for name, value in measures.items()}
            self.log({"lr": run.lr, "train/loss": run.train_loss, **valid}, run.step)

    def on_end(self, run):
        if run.is_main:
            self.client.set_terminated(self.id)

    def on_test(self, run, measures):
        self.open(run)
        self.log({f"test/{name}": value for name, value in measures.items()})
        self.client.set_terminated(self.id)
