"""What a batch holds besides stored features: views, and what `ExampleStep`s add."""

import math
from collections.abc import Sequence
from dataclasses import fields

from tfrecord_kit.augment.plan import plan_augmentation, title_of
from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.errors import OptionError
from tfrecord_kit.format.features.label import Spatial
from tfrecord_kit.reading.fields import Field
from tfrecord_kit.reading.options import BatchOptions, EvalBatchOptions, pixel_dtype

RESERVED_NAMES = {"image", "label", "id", "weight", "transform"}

Added = Sequence[dict[str, Field]]
"""For each `ExampleStep` in turn, the features that it adds."""


def view_fields(stored: StoredDataset, options: BatchOptions) -> dict[str, Field]:
    views, channels = options.views or {}, stored.schema.image.channels
    dtype = pixel_dtype(options.dtype)
    return {name: Field((v.count, *v.size, channels), dtype) for name, v in views.items()}


def view_bytes(stored: StoredDataset, options: BatchOptions) -> int:
    """Of one example's views, as uint8."""
    return sum(math.prod(field.shape) for field in view_fields(stored, options).values())


def seen_by_steps(stored: StoredDataset, options: BatchOptions) -> list[str]:
    """What an `ExampleStep` gets, asked for or not: all that needs no decoding or warping."""
    if not plan_augmentation(options.augment).example_steps:
        return []
    features = stored.schema.features.items()
    return [name for name, kind in features if name != "image" and not isinstance(kind, Spatial)]


def sample_options(stored: StoredDataset, options: BatchOptions) -> EvalBatchOptions:
    """For batches of one example as the first `ExampleStep` gets it, at the least cost."""
    known = {*stored.schema.features, *(options.views or ()), "transform"}
    asked = [name for name in options.features or ("image", "label") if name in known]
    shared = {field.name: getattr(options, field.name) for field in fields(BatchOptions)}
    shared |= dict.fromkeys(["augment", "cache", "host", "input_context"])
    shared |= {"batch_size": 1, "parallelism": 1, "box_format": "xyxy"}
    shared["features"] = [*asked, *seen_by_steps(stored, options), "weight"]
    if not options.views:
        shared |= {"dtype": "uint8", "normalize": None}
    return EvalBatchOptions(**shared)


def check_extras(stored: StoredDataset, options: BatchOptions) -> None:
    augment = plan_augmentation(options.augment)
    others = [s for s in (augment.crop, *augment.steps) if s and s not in augment.example_steps]
    if others and options.views:
        raise OptionError(f"With views=, {title_of(others[0])} belongs in each View's own steps.")
    if others and isinstance(options, EvalBatchOptions):
        raise OptionError(
            f"Evaluation's augment= takes only ExampleStep. Leave out {title_of(others[0])}."
        )
    if not options.views:
        return
    for name in options.views:
        if name in RESERVED_NAMES or name in stored.schema.features:
            raise OptionError(f"views= can't use {name!r}, which names a feature. Rename the view.")
    for name in options.features or ():
        if name in ("image", "transform") or isinstance(stored.schema.features.get(name), Spatial):
            raise OptionError(
                f"views= can't go with the feature {name!r}, which belongs to no view. Leave it "
                "out. For the plain image, add a View with no steps."
            )
    if options.image_size is not None or options.fit not in (None, "crop"):
        raise OptionError("Each View has its own size, and crops. Leave out image_size and fit.")
    if options.cache == "decoded":
        raise OptionError('Views are cut as part of decoding. Use cache="encoded".')
