"""Fills the options in from the recipe and the data, and refuses what can't work, before any
step is compiled."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import keras
import tensorflow as tf

from tfrecord_kit import ImageDataset, Shuffle
from tfrecord_kit.augment.plan import plan_augmentation
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.reading.layout import layout_of
from tfrecord_kit.text import parse_image_size, plural
from trainers import networks
from trainers.feed import Pipeline
from trainers.files import fingerprint
from trainers.learner import choose_precision
from trainers.options import TrainOptions
from trainers.recipes import Recipe, recipe_for
from trainers.run_state import Order, Preprocessing, RunState, Settings
from trainers.splits import Names, labelled_examples, training_splits, validation_splits
from trainers.strategy import Devices

# Random crops make objects look larger in training, and this centre crop matches them.
_CROP_AFTER_RANDOM_CROPS = 0.875
_NAMED_WEIGHTS = ("imagenet", "none")


@dataclass(frozen=True, kw_only=True)
class Plan:
    data: ImageDataset
    devices: Devices
    options: TrainOptions  # With `augment` and `weights` filled in.
    settings: Settings
    backbone: keras.Model | None
    remarks: list[str]

    @property
    def shape(self) -> networks.Shape:
        return (*self.settings.image_size, self.data.channels)

    @property
    def preprocessing(self) -> Preprocessing:
        source = self.data._source
        sharding = source.manifest.options if source.manifest else {}
        crops = plan_augmentation(self.options.augment).crop is not None
        return Preprocessing(
            resize=sharding.get("resize"),
            short_side=sharding.get("short_side"),
            encoding=sharding.get("encoding"),
            quality=sharding.get("quality"),
            channels=source.channels,
            crop_fraction=_CROP_AFTER_RANDOM_CROPS if crops else 1.0,
        )

    def build_model(self, *, with_weights: bool) -> keras.Model:
        classes, path = len(self.settings.classes), self.options.backbone
        weights = (with_weights and self.options.weights) or "none"
        keras.utils.set_random_seed(self.settings.seed)
        with self.devices.strategy.scope():
            if path:
                return networks.build_on_backbone(self.backbone, path, self.shape, classes)
            return networks.build_named(self.settings.model, self.shape, classes, weights=weights)

    def train_pipeline(self, start_step: int) -> Pipeline:
        settings, can_seek = self.settings, _can_seek(self.data)
        return lambda context: self.data.train_batches(
            settings.train_split,
            batch_size=settings.batch_size,
            image_size=settings.image_size,
            augment=self.options.augment,
            seed=settings.seed + (0 if can_seek else start_step),
            start_step=start_step if can_seek else 0,
            cache=self.options.cache,
            shuffle=Shuffle(**asdict(settings.shuffle)),
            input_context=context,
        )

    def validation_pipeline(self, context: tf.distribute.InputContext) -> tf.data.Dataset:
        return self.data.eval_batches(
            self.settings.val_split,
            batch_size=self.settings.batch_size,
            image_size=self.settings.image_size,
            crop_fraction=self.preprocessing.crop_fraction,
            cache=self.options.cache,
            input_context=context,
        )


def make_plan(
    model: str,
    data: ImageDataset,
    options: TrainOptions,
    devices: Devices,
    *,
    earlier: RunState | None = None,
) -> Plan:
    recipe = recipe_for(model, has_backbone=bool(options.backbone))
    augment = recipe.augment if options.augment is None else options.augment
    weights = options.weights or recipe.weights
    train_split = training_splits(data, options.train_split, options.val_split)
    val_split = validation_splits(
        data, options.val_split, recipe.validates_on, training=train_split
    )
    batch_size = options.batch_size or recipe.batch_size(devices.replicas)
    check_batch_divides(batch_size, devices)
    _check_data(data, train_split, batch_size)
    keras.utils.set_random_seed(options.seed)  # A backbone's dropout draws its seed on loading.
    with devices.strategy.scope():
        backbone = networks.load_backbone(options.backbone) if options.backbone else None
    image_size = _image_size(model, recipe, data, options, backbone)
    schedule = recipe.schedule(devices.replicas, batch_size)
    settings = Settings(
        model=model,
        backbone=fingerprint(options.backbone) if options.backbone else None,
        weights=weights if weights in _NAMED_WEIGHTS else fingerprint(weights),
        data_build=data._source.build,
        classes=tuple(data.classes),
        train_split=train_split,
        val_split=val_split,
        image_size=image_size,
        batch_size=batch_size,
        epochs=options.epochs or recipe.epochs,
        steps_per_epoch=options.steps_per_epoch or data.num_examples(train_split) // batch_size,
        lr=replace(schedule, peak=float(options.lr or schedule.peak)),
        augment=_names_of(augment),
        seed=options.seed,
        shuffle=_order(data, train_split, options, devices, earlier),
        precision=choose_precision(options, devices),
    )
    return Plan(
        data=data,
        devices=devices,
        options=replace(options, augment=augment, weights=None if options.backbone else weights),
        settings=settings,
        backbone=backbone,
        remarks=_remarks(data, options, settings),
    )


def check_batch_divides(batch_size: int, devices: Devices) -> None:
    if batch_size % devices.replicas:
        raise OptionError(
            f"{devices.replicas} replicas can't share a batch of {batch_size} evenly. Give a "
            f"--batch-size such as {batch_size + -batch_size % devices.replicas}."
        )


def check_image_size(model: str, recipe: Recipe, size: tuple[int, int]) -> None:
    height, width = size
    if min(size) < recipe.smallest_side:
        raise OptionError(
            f"Images of {height}x{width} are too small for {model}. "
            f"Give --image-size {recipe.smallest_side} or more, or choose another model."
        )
    if recipe.largest_side and height * width > recipe.largest_side**2:
        raise OptionError(
            f"At {height}x{width}, {model} would have hundreds of millions of parameters or more. "
            f"Give --image-size {recipe.largest_side} or less, or choose another model."
        )


def _check_data(data: ImageDataset, train_split: Names, batch_size: int) -> None:
    root = data._source.root
    data._check_labelled(train_split)
    if not data.classes:
        raise DataError(
            f"{root}: nothing says how many classes these records have. Run `tfrk adopt` on them."
        )
    if len(data.classes) == 1:
        raise DataError(f"{root}: there is one class, so nothing to learn. Shard two or more.")
    if batch_size > (examples := data.num_examples(train_split)):
        raise DataError(
            f"{root}: a batch of {batch_size:,} is larger than the {plural(examples, 'example')} "
            "to train on. Give a smaller --batch-size."
        )


def _image_size(
    model: str,
    recipe: Recipe,
    data: ImageDataset,
    options: TrainOptions,
    backbone: keras.Model | None,
) -> tuple[int, int]:
    """The recipe's size, unless the images are stored smaller: enlarging them adds only cost."""
    if options.image_size is not None:
        size = parse_image_size(options.image_size)
    elif fixed := networks.fixed_image_size(backbone):
        size = fixed
    elif data.image_size and max(data.image_size) < recipe.image_size:
        size = data.image_size
    else:
        size = recipe.image_size, recipe.image_size
    check_image_size(model, recipe, size)
    return size


def _names_of(augment: Sequence[Any]) -> tuple[str, ...]:
    """As a checkpoint records them: a function by its name, since its repr holds an address."""
    plan_augmentation(augment)  # Refuses a wrong name.

    def name_of(step: Any) -> str:
        if isinstance(step, str) or hasattr(step, "__dataclass_fields__"):
            return str(step).strip()
        return str(getattr(step, "__qualname__", type(step).__qualname__))

    return tuple(map(name_of, augment.split(",") if isinstance(augment, str) else augment))


def _can_seek(data: ImageDataset) -> bool:
    return data._source.index is not None


def _order(
    data: ImageDataset,
    train_split: Names,
    options: TrainOptions,
    devices: Devices,
    earlier: RunState | None,
) -> Order:
    """A resumed run keeps its order, even where the storage, hosts or defaults have changed."""
    if earlier and options.shuffle is None:
        return earlier.settings.shuffle
    shuffle = options.shuffle or Shuffle()
    if _can_seek(data):
        shuffle = layout_of(data._source, train_split).resolve(shuffle, devices.input_pipelines())
    return Order(**asdict(shuffle))


def _remarks(data: ImageDataset, options: TrainOptions, settings: Settings) -> list[str]:
    remarks = []
    validation = ", ".join(settings.val_split)
    if not validation and options.val_split is None:
        others = set(data.splits) - set(settings.train_split)
        fix = "Name one with --val-split" if others else "Make one with `tfrk shard --val-fraction`"
        remarks.append(f"There is no validation split, so training goes without. {fix}.")
    elif validation and options.val_split is None and settings.val_split != ("validation",):
        remarks.append(f"There is no validation split, so {validation} stands in for it.")
    if set(settings.val_split) & set(settings.train_split):
        remarks.append("Validation includes training examples, so its accuracy will flatter.")
    if validation and labelled_examples(data, settings.val_split) < data.num_examples(
        settings.val_split
    ):
        remarks.append(f"Validation leaves out the examples of {validation} that have no label.")
    if not _can_seek(data):
        remarks.append(
            "The records have no index, so a resumed run reads them in a new order. "
            "`tfrk adopt` makes one."
        )
    return remarks
