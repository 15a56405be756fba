"""Training as Lightning's documentation teaches it, with stagework's recipe."""

import logging
import tempfile
import warnings

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, Subset


class Module(lightning.LightningModule):
    def __init__(self, trial):
        super().__init__()
        self.model, self.trial = trial.stock_model(), trial

    def training_step(self, batch, index):
        loss = self.model.loss(batch)
        self.trial.sizes[self.global_step] = size = len(next(iter(batch.values())))
        self.log("train_loss", loss, batch_size=size)
        return loss

    def configure_optimizers(self):
        settings, parameters = self.trial.settings, list(self.parameters())
        groups = [
            {"params": [weight for weight in parameters if weight.ndim > 1]},
            {"params": [bias for bias in parameters if bias.ndim <= 1], "weight_decay": 0},
        ]
        optimiser = torch.optim.AdamW(groups, settings.lr, weight_decay=settings.train.weight_decay)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimiser, self.trial.rate_factor)
        return [optimiser], [{"scheduler": scheduler, "interval": "step"}]


def fit(trial, workers):
    warnings.simplefilter("ignore")  # advice on the number of workers, which the benchmark tries
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    settings, train = trial.settings, trial.settings.train
    module = Module(trial)
    lightning.seed_everything(settings.seed, workers=True, verbose=False)
    loader = DataLoader(
        Subset(trial.stock_examples(), np.asarray(trial.sampler.rows).tolist()),
        settings.batch_size,
        shuffle=True,
        collate_fn=trial.stock.collate,
        num_workers=workers,
        persistent_workers=workers > 0,
        multiprocessing_context="fork" if workers else None,  # as in a script on Linux
        pin_memory=trial.device.type == "cuda",
    )
    with tempfile.TemporaryDirectory() as folder:
        lightning.Trainer(
            accelerator=trial.device.type,
            devices=[trial.device.index] if trial.device.type == "cuda" else 1,
            precision={"fp32": "32-true", "bf16": "bf16-mixed"}[train.precision],
            max_steps=trial.steps,
            gradient_clip_val=train.clip_norm,
            log_every_n_steps=train.log_every_steps,
            callbacks=[ModelCheckpoint(every_n_train_steps=train.checkpoint_every_steps)],
            default_root_dir=folder,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(module, loader)
    return module.model.state_dict()
