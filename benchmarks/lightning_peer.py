"""Training as Lightning's documentation teaches it, with stagework's recipe.

Tuned, it also has length buckets, fused AdamW, channels last and cuDNN's fastest kernels.
"""

import logging
import tempfile
import warnings

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, Subset


class Module(lightning.LightningModule):
    def __init__(self, trial, is_tuned):
        super().__init__()
        self.model, self.trial, self.is_tuned = trial.stock_model(), trial, is_tuned
        layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
        if is_tuned and (layout := layouts.get(max(weight.ndim for weight in self.parameters()))):
            self.model.to(memory_format=layout)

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
        optimiser = torch.optim.AdamW(
            groups,
            settings.lr,
            weight_decay=settings.train.weight_decay,
            fused=self.is_tuned or None,
        )
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimiser, self.trial.rate_factor)
        return [optimiser], [{"scheduler": scheduler, "interval": "step"}]

    def configure_gradient_clipping(self, optimizer, gradient_clip_val, gradient_clip_algorithm):
        # Lightning's own refuses a fused optimiser in mixed precision, though bf16 has no scaler.
        if gradient_clip_val:
            torch.nn.utils.clip_grad_norm_(self.parameters(), gradient_clip_val)


def fit(trial, workers, is_tuned):
    warnings.simplefilter("ignore")  # advice on the number of workers, which the benchmark tries
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    settings, train = trial.settings, trial.settings.train
    module, examples = Module(trial, is_tuned), trial.stock_examples()
    if is_tuned:  # stagework's own buckets, for all steps as one epoch
        order = {"batch_sampler": [trial.sampler.at(step).tolist() for step in range(trial.steps)]}
    else:
        examples = Subset(examples, np.asarray(trial.sampler.rows).tolist())
        order = {"batch_size": settings.batch_size, "shuffle": True}
    lightning.seed_everything(settings.seed, workers=True, verbose=False)
    loader = DataLoader(
        examples,
        **order,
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
            benchmark=is_tuned,
            gradient_clip_val=train.clip_norm,
            log_every_n_steps=train.log_every_steps,
            callbacks=[ModelCheckpoint(every_n_train_steps=train.checkpoint_every_steps)],
            default_root_dir=folder,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(module, loader)
    return module.model.state_dict()
