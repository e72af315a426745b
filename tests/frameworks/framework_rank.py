"""One of two ranks, under Lightning and then Accelerate. It reports the ids that it was given."""

import json
import os
import sys
import warnings
from pathlib import Path

import lightning
import torch
import torchmetrics
from accelerate import Accelerator, DataLoaderConfiguration
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from tfrecord_kit import TfrecordKitError, open_dataset
from tfrecord_kit.frameworks import to_torch, torch_loader

OPTIONS = {"batch_size": 8, "with_ids": True, "dtype": "float32"}


def ids_of(batch):
    return [id.decode() for id in batch[-1]]


def train_loader(data):
    return torch_loader(data.train_arrays(**OPTIONS))


def or_refusal(run):
    try:
        return run()
    except TfrecordKitError as error:
        return str(error)


def learning_rates(data, **options):
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**options))
    loader, optimizer = train_loader(data), torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), 6)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / len(loader))
    loader, optimizer, scheduler = accelerator.prepare(loader, optimizer, scheduler)
    rates = []
    for _ in loader:
        rates += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    return rates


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
    results["to_torch"] = or_refusal(lambda: list(accelerator.prepare(own)))
    results["rates"] = learning_rates(data, split_batches=True)
    results["rates by default"] = or_refusal(lambda: learning_rates(data))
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

    def fit_own(checkpoint=None, kind=DataLoader, workers=0, start_step=0, **options):
        dataset = to_torch(data.train_arrays(start_step=start_step, **OPTIONS))
        own = kind(dataset, batch_size=None, num_workers=workers)
        options |= {"max_epochs": 2, "limit_train_batches": 2}
        return or_refusal(
            lambda: fit(own, checkpoint and out / checkpoint, **options)[1].trained_on
        )

    results["to_torch"] = fit_own(callbacks=ModelCheckpoint(out, "own {epoch}", save_top_k=-1))
    results["own resumed"] = [fit_own("own epoch=0.ckpt", workers=n) for n in (0, 1)]
    results["own resumed by start_step"] = fit_own("own epoch=0.ckpt", start_step=2)
    saving = ModelCheckpoint(out, "stateful {step}", save_top_k=-1, every_n_train_steps=1)
    fit_own(kind=StatefulDataLoader, callbacks=saving)
    results["stateful resumed"] = fit_own("stateful step=1.ckpt", StatefulDataLoader)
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
