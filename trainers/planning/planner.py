"""Fills the options in from the recipe and the data, and refuses what can't work, before any
step is compiled."""

import math
from dataclasses import replace
from typing import Any

import keras

from tfrecord_kit import Shuffle
from tfrecord_kit.common.text import parse_image_size, plural
from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.errors import DataError, OptionError, option
from tfrecord_kit.reading.order.blocks import map_blocks
from tfrecord_kit.reading.order.sorted_records import marked_if_sorted
from trainers.backends.interface import Backend, Devices
from trainers.networks import building as networks
from trainers.networks import own_models
from trainers.networks.files import fingerprint
from trainers.networks.keras_internals import own_schedule
from trainers.networks.optimizers import describe_optimizer
from trainers.networks.signature import Scales, Signature
from trainers.options import TrainOptions
from trainers.planning import labels
from trainers.planning.augmentation import divide_augmentation
from trainers.planning.plan import RunPlan
from trainers.planning.remarks import remarks_on
from trainers.planning.splits import (
    Names,
    count_examples,
    has_labels,
    training_splits,
    validation_splits,
)
from trainers.recipes import Recipe, Schedule, is_own_model, name_of, recipe_for
from trainers.run.reporting import graph_remark
from trainers.run.run_state import RunState, Settings

_IMAGES_FOR_NORMALISATION = 512
_NAMED_WEIGHTS = ("imagenet", "none")
# Their defaults follow the devices, and a later release may improve on them.
_RECIPE_OPTIONS = ("epochs", "batch_size", "image_size", "lr", "augment", "precision")


def make_plan(
    model: Any,
    data: StoredDataset,
    options: TrainOptions,
    backend: Backend,
    *,
    earlier: RunState | None = None,
) -> RunPlan:
    recipe, devices = recipe_for(model, has_backbone=bool(options.backbone)), backend.devices
    name, is_own = name_of(model), is_own_model(model) and not options.backbone
    if (
        earlier
        and earlier.settings.model != name
        and not (is_own and earlier.settings.architecture)
    ):
        earlier = None
    options = _with_earlier_defaults(options, earlier) if earlier else options
    augment = recipe.augment if options.augment is None else options.augment
    as_asked = divide_augmentation(augment, where=options.augment_on)
    augmentation = as_asked if backend.augments_on_device else as_asked.all_on_host()
    engine, why_graph = backend.engine(options.engine, augmentation.on_host)
    if options.balance and engine == "graph":
        why = why_graph or f"you gave {option('engine', 'graph')}"
        raise OptionError(
            f"{option('balance')} needs the native engine, but {why}. "
            f"Use {option('class_weights', 'balanced')}."
        )
    weights = options.weights or (model if is_own and name.endswith(".keras") else recipe.weights)
    train_split = training_splits(data, options.train_split, options.val_split)
    task = labels.check_labels(data, train_split)
    val_split = validation_splits(
        data, options.val_split, recipe.validates_on, training=train_split
    )
    batch_size = options.batch_size or recipe.batch_size(devices.replicas)
    check_batch_divides(batch_size, devices)
    _check_examples(data, train_split, batch_size)
    examples = count_examples(data, train_split)
    objective = labels.choose_objective(data, train_split, options)
    monitor = labels.choose_monitor(data, val_split, options)
    columns = labels.input_columns(data, options.columns)
    optimizer = None if options.optimizer is None else describe_optimizer(options.optimizer)
    _check_callbacks(options)

    keras.utils.set_random_seed(options.seed)  # A model's dropout draws its seed on loading.
    with backend.scope():
        backbone = networks.load_backbone(options.backbone) if options.backbone else None
        found = own_models.find_model(model) if is_own else None
        image_size = _image_size(name, recipe, data, options, found if is_own else backbone)
        own = None
        if is_own:
            outputs = len(getattr(data.schema, task.outputs))
            signature = Signature((*image_size, data.schema.image.channels), outputs, columns)
            copy = backend.needs_scope and found is model
            own = own_models.build_own(found, name, signature, copy=copy)
    if own:
        own_models.check_trainable(own, name, signature, has_classes=task.has_classes)
        scales = Scales()
    elif earlier:
        scales = earlier.settings.scales
    else:
        scales = labels.measure_scales(data, train_split, columns, engine)
    settings = Settings(
        model=name,
        backbone=fingerprint(options.backbone) if options.backbone else None,
        weights=weights if weights in _NAMED_WEIGHTS else fingerprint(weights),
        data_build=data.build,
        classes=tuple(data.classes),
        train_split=train_split,
        val_split=val_split,
        image_size=image_size,
        batch_size=batch_size,
        epochs=options.epochs or recipe.epochs,
        steps_per_epoch=options.steps_per_epoch or examples // batch_size,
        lr=_schedule(recipe.schedule(devices.replicas, batch_size), options, earlier),
        augment=augmentation.stored,
        augment_on=as_asked.place,  # So that the same command resumes on either back end.
        seed=options.seed,
        shuffle=_shuffle(data, train_split, options, backend, earlier),
        precision=choose_precision(options, devices),
        task=data.schema.task,
        targets=data.schema.targets,
        columns=columns,
        scales=scales,
        architecture=own_models.architecture_of(own.model) if own else None,
        optimizer=optimizer,
        class_weights=options.class_weights,
        balance=options.balance,
        label_smoothing=options.label_smoothing,
        weight_decay=options.weight_decay,
        monitor=monitor,
        patience=options.patience,
        normalisation_batches=earlier.settings.normalisation_batches
        if earlier
        else math.ceil(min(_IMAGES_FOR_NORMALISATION, examples) / batch_size),
    )
    return RunPlan(
        data=data,
        backend=backend,
        options=options if options.backbone or own else replace(options, weights=weights),
        settings=settings,
        augmentation=augmentation,
        engine=engine,
        objective=objective,
        backbone=backbone,
        own=own,
        data_remarks=remarks_on(data, options, settings, own),
        reader_remarks=list(filter(None, (augmentation.remark, graph_remark(why_graph)))),
    )


def left_to_recipe(options: TrainOptions) -> tuple[str, ...]:
    names = (name for name in _RECIPE_OPTIONS if name != "lr" or options.optimizer is None)
    return tuple(name for name in names if getattr(options, name) is None)


def choose_precision(options: TrainOptions, devices: Devices) -> str:
    if devices.kind == "TPU" and options.precision == "mixed_float16":
        raise OptionError(f"A TPU has no float16. Use {option('precision', 'mixed_bfloat16')}.")
    return options.precision or ("mixed_bfloat16" if devices.kind == "TPU" else "float32")


def check_batch_divides(batch_size: int, devices: Devices) -> None:
    if batch_size % devices.replicas:
        raise OptionError(
            f"{devices.replicas} replicas can't share a batch of {batch_size} evenly. Give a "
            f"{option('batch_size')} such as {batch_size + -batch_size % devices.replicas}."
        )


def check_image_size(model: str, recipe: Recipe, size: tuple[int, int]) -> None:
    height, width = size
    if min(size) < recipe.smallest_side:
        raise OptionError(
            f"Images of {height}x{width} are too small for {model}. Give "
            f"{option('image_size', recipe.smallest_side)} or more, or choose another model."
        )
    if recipe.largest_side and height * width > recipe.largest_side**2:
        raise OptionError(
            f"At {height}x{width}, {model} would have hundreds of millions of parameters or more. "
            f"Give {option('image_size', recipe.largest_side)} or less, or choose another model."
        )


def _with_earlier_defaults(options: TrainOptions, earlier: RunState) -> TrainOptions:
    """The options with the run's first defaults, so that the same command always resumes."""
    augment = [step.rebuilt() for step in earlier.settings.augment]
    was: dict[str, Any] = {name: getattr(earlier.settings, name) for name in _RECIPE_OPTIONS}
    was |= {"lr": earlier.settings.lr.peak, "augment": augment}
    kept = set(left_to_recipe(options)) & set(earlier.left_to_recipe)
    return replace(options, **{name: was[name] for name in kept})


def _schedule(usual: Schedule, options: TrainOptions, earlier: RunState | None) -> Schedule:
    if options.optimizer is not None and options.lr is None:
        first = keras.ops.convert_to_numpy(options.optimizer.learning_rate)
        return Schedule(shape="own", peak=float(f"{float(first):.6g}"))
    # No option sets the schedule's shape, so a resumed run couldn't ask for its own.
    kept = earlier.settings.lr if earlier and earlier.settings.lr.shape != "own" else usual
    return replace(kept, peak=float(options.lr or usual.peak))


def _check_callbacks(options: TrainOptions) -> None:
    own = options.optimizer
    has_plain_rate = own is not None and options.lr is None and own_schedule(own) is None
    setters = keras.callbacks.ReduceLROnPlateau, keras.callbacks.LearningRateScheduler
    for callback in options.callbacks:
        if not isinstance(callback, keras.callbacks.Callback):
            raise OptionError(f"callbacks= takes Keras's callbacks, not {callback!r:.80}.")
        if isinstance(callback, setters) and not has_plain_rate:
            raise OptionError(
                f"{type(callback).__name__} sets the rate, which a schedule decides in this run. "
                "Give optimizer=keras.optimizers.Adam(RATE), and no lr."
            )


def _check_examples(data: StoredDataset, train_split: Names, batch_size: int) -> None:
    if batch_size > (examples := count_examples(data, train_split)):
        raise DataError(
            f"{data.root}: a batch of {batch_size:,} is larger than the "
            f"{plural(examples, 'example')} to train on. Give a smaller {option('batch_size')}."
        )
    if not has_labels(data, train_split):
        raise DataError(
            f"{data.root}: {', '.join(train_split)} has no labelled examples to train on. Name "
            f"another with {option('train_split')}."
        )


def _image_size(
    model: str,
    recipe: Recipe,
    data: StoredDataset,
    options: TrainOptions,
    network: Any,
) -> tuple[int, int]:
    """The recipe's size, unless the images are stored smaller: enlarging them adds only cost."""
    height, width, *_ = (*(own_models.image_input(network) or ()), None, None)
    if options.image_size is not None:
        size = parse_image_size(options.image_size)
    elif height and width:
        size = height, width
    elif data.usual_size and max(data.usual_size) < recipe.image_size:
        size = data.usual_size
    else:
        size = recipe.image_size, recipe.image_size
    check_image_size(model, recipe, size)
    return size


def _shuffle(
    data: StoredDataset,
    train_split: Names,
    options: TrainOptions,
    backend: Backend,
    earlier: RunState | None,
) -> Shuffle:
    """The run's shuffle. A resumed run keeps its own, whatever storage, hosts or defaults say."""
    if earlier and options.shuffle is None:
        return earlier.settings.shuffle
    shuffle = options.shuffle or Shuffle()
    if earlier:
        begun = earlier.settings.shuffle
        block_bytes = shuffle.block_bytes or begun.block_bytes
        shuffle = replace(
            shuffle, block_bytes=block_bytes, streams=shuffle.streams or begun.streams
        )
    if data.index is None or (earlier and shuffle == earlier.settings.shuffle):
        return shuffle
    blocks = map_blocks(marked_if_sorted(data, train_split), train_split)
    return blocks.resolve(shuffle, backend.input_pipelines())
