"""A run whose every setting is decided, and the model and the input pipelines that follow."""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import keras
import numpy as np

from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.reading.options import Engine
from trainers.backends.interface import Array, Backend, Batches, Feed, Learner
from trainers.losses import Objective
from trainers.networks import building as networks
from trainers.networks.optimizers import make_optimizer
from trainers.networks.own_models import OwnModel
from trainers.networks.signature import Signature
from trainers.options import TrainOptions
from trainers.planning.augmentation import Augmentation
from trainers.run.checkpoints import take_weights
from trainers.run.learning_rate import LearningRate
from trainers.run.pixel_scale import scale_of
from trainers.run.run_state import Preprocessing, Settings
from trainers.tasks import TASKS

# Random crops make objects look larger in training, and this centre crop matches them.
_CROP_AFTER_RANDOM_CROPS = 0.875


@dataclass(frozen=True, kw_only=True)
class RunPlan:
    data: StoredDataset
    backend: Backend
    options: TrainOptions  # With `weights` filled in.
    settings: Settings
    augmentation: Augmentation
    engine: Engine
    objective: Objective
    backbone: keras.Model | None
    own: OwnModel | None
    data_remarks: list[str]
    reader_remarks: list[str]

    @property
    def signature(self) -> Signature:
        return self.settings.signature(self.data.schema.image.channels)

    @property
    def starting_files(self) -> list[str]:
        """The saved models that the run takes its first weights from."""
        given = self.settings.model, self.options.weights, self.options.backbone
        return [path for path in given if path and path.endswith((".keras", ".zip"))]

    @property
    def preprocessing(self) -> Preprocessing:
        sharding = self.data.manifest.options if self.data.manifest else {}
        return Preprocessing(
            resize=sharding.get("resize"),
            short_side=sharding.get("short_side"),
            encoding=sharding.get("encoding"),
            quality=sharding.get("quality"),
            **scale_of(self.data)._asdict(),
            channels=self.data.schema.image.channels,
            crop_fraction=_CROP_AFTER_RANDOM_CROPS if self.augmentation.crops else 1.0,
        )

    def build_model(self, *, with_weights: bool) -> keras.Model:
        name, path = self.settings.model, self.options.backbone
        weights = (with_weights and self.options.weights) or "none"
        if weights.endswith(".zip"):
            model = self.build_model(with_weights=False)
            take_weights(weights, model, self.settings)
            return model
        keras.utils.set_random_seed(self.settings.seed)
        with self.backend.scope():
            if self.own:
                networks.load_weights(self.own.model, weights, name)
                return self.own.adapted
            if path:
                return networks.build_on_backbone(self.backbone, path, self.signature)
            return networks.build_named(name, self.signature, weights=weights)

    def learner(self, model: keras.Model, rate: float | None = None) -> Learner:
        """A `rate` takes the place of the run's schedule."""
        settings = self.settings
        schedule = None if settings.lr.shape == "own" else LearningRate(settings)
        with self.backend.scope():
            optimizer = make_optimizer(
                model,
                rate or schedule,
                weight_decay=settings.weight_decay,
                own=self.options.optimizer,
            )
        return self.backend.learner(
            model,
            optimizer=optimizer,
            objective=self.objective,
            precision=settings.precision,
            augment=self.augmentation.on_device,
            seed=settings.seed,
        )

    def synthetic_batch(self, rows: int) -> tuple[Any, Array]:
        """Inputs and labels with the shapes of a training batch."""
        outputs = np.arange(len(self.settings.outputs), dtype=np.int32)
        labels: Array = np.resize(outputs, rows)
        if self.augmentation.mixes_labels or not TASKS[self.settings.task].is_single_class:
            labels = (labels[:, None] == outputs).astype(np.float32)
        return self.signature.synthetic_inputs(rows), labels

    def feed(self, start_step: int, steps_per_call: int = 1) -> Feed:
        settings, seeks = self.settings, self.data.index is not None
        keywords = self._reading(
            split=settings.train_split,
            augment=self.augmentation.on_host,
            seed=settings.seed + (0 if seeks else start_step),
            start_step=start_step if seeks else 0,
            shuffle=settings.shuffle,
            balance=settings.balance or None,
        )
        return self.backend.feed(self.data, keywords, self.engine, steps_per_call)

    def normalisation_sample(self, learner: Learner) -> list[Any]:
        """The run's first batches, so that they are the same when it resumes."""
        if not (learner.normalisation.statistics and self.settings.normalisation_batches):
            return []
        feed = replace(self, options=replace(self.options, cache=None)).feed(0)
        return list(islice(feed.batches, self.settings.normalisation_batches))

    def validation_batches(self) -> Batches | None:
        split, crop_fraction = self.settings.val_split, self.preprocessing.crop_fraction
        keywords = self._reading(split=split, crop_fraction=crop_fraction)
        return self.backend.eval_batches(self.data, keywords, self.engine) if split else None

    def _reading(self, **keywords: Any) -> dict[str, Any]:
        sizes = {"batch_size": self.settings.batch_size, "image_size": self.settings.image_size}
        return {
            **sizes,
            "cache": self.options.cache,
            "columns": list(self.settings.columns),
            **keywords,
        }
