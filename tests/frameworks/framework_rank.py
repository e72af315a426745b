"""One of two ranks, under Lightning and then Accelerate. It reports the ids that it was given."""

import json
import os
import sys
import warnings
from pathlib import Path

import lightning
import torch
import torchmetrics
from accelerate import Accelerator
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

from tfrecord_kit import TfrecordKitError, open_dataset
from tfrecord_kit.frameworks import to_torch, torch_loader

OPTIONS = {"batch_size": 8, "with_ids": True, "dtype": "float32"}


def ids_of(batch):
    return [id.decode() for id in batch[-1]]


def train_loader(data):
    return torch_loader(data.train_arrays(**OPTIONS))


def under_accelerate(data, out):
    def prepared():
        accelerator.free_memory()
        model = torch.nn.Linear(16, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        return accelerator.prepare(model, optimizer, train_loader(data))

    accelerator, results = Accelerator(cpu=True), {"train": [], "validation": []}
    model, optimizer, loader = prepared()
    if accelerator.is_main_process:
        next(iter(loader))
    for _ in range(3):
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(batch[0]).mean())
                optimizer.step()
            results["train"].append(ids_of(batch))
            if len(results["train"]) == 8:
                accelerator.save_state(out / "state")
    accelerator.wait_for_everyone()

    for run in ("resumed", "resumed by skipping", "resumed by set_epoch"):
        *_, loader = prepared()
        accelerator.load_state(out / "state")
        if run == "resumed by set_epoch":
            loader.set_epoch(1)
        passes = (
            [loader] if run == "resumed" else [accelerator.skip_first_batches(loader, 2), loader]
        )
        results[run] = [ids_of(batch) for batches in passes for batch in batches]

    labels = []
    for batch in accelerator.prepare(torch_loader(data.eval_arrays(**OPTIONS))):
        results["validation"].append(ids_of(batch))
        labels += accelerator.gather_for_metrics(batch[1].tolist())
    results["mean label"] = sum(labels) / 21 if len(labels) == 21 else None

    own = DataLoader(to_torch(data.eval_arrays(batch_size=8)), batch_size=None)
    try:
        list(accelerator.prepare(own))
    except TfrecordKitError as error:
        results["to_torch"] = str(error)
    return results


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.trained_on = torch.nn.Linear(16, 1), []
        self.mean_label = torchmetrics.MeanMetric()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def training_step(self, batch):
        self.trained_on.append(ids_of(batch))
        return self.layer(batch[0]).mean()

    def on_validation_start(self):
        self.validated = []

    def validation_step(self, batch):
        self.validated.append(ids_of(batch))
        self.mean_label.update(batch[1])
        self.log("label", self.mean_label)

    def predict_step(self, batch):
        return ids_of(batch)


def under_lightning(data, out):
    def fit(loader, checkpoint=None, **options):
        trainer = lightning.Trainer(
            **{"max_epochs": 3, "enable_checkpointing": "callbacks" in options, **options},
            accelerator="cpu",
            strategy="ddp",
            devices=2,
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(model := Recorder(), loader, validation, ckpt_path=checkpoint)
        return trainer, model

    loader, validation = train_loader(data), torch_loader(data.eval_arrays(**OPTIONS))
    if os.environ["RANK"] == "0":
        next(iter(loader))
    callbacks = [
        ModelCheckpoint(out, "{step}", save_top_k=-1, every_n_train_steps=8),
        ModelCheckpoint(out, "{epoch}", save_top_k=-1),
    ]
    trainer, model = fit(loader, callbacks=callbacks)
    results = {
        "train": model.trained_on,
        "validation": model.validated,
        "mean label": trainer.callback_metrics["label"].item(),
        "predicted": trainer.predict(model, validation),
    }
    for run, name in (("resumed in an epoch", "step=8"), ("resumed after an epoch", "epoch=1")):
        results[run] = fit(train_loader(data), out / f"{name}.ckpt")[1].trained_on
    own = DataLoader(to_torch(data.train_arrays(**OPTIONS)), batch_size=None)
    results["to_torch"] = fit(own, max_epochs=2, limit_train_batches=2)[1].trained_on
    return results


def main(number, report, folder, out):
    os.environ["RANK"] = os.environ["LOCAL_RANK"] = number
    warnings.simplefilter("ignore")
    data, out = open_dataset(folder), Path(out)
    results = {"lightning": under_lightning(data, out), "accelerate": under_accelerate(data, out)}
    Path(report).write_text(json.dumps(results))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
