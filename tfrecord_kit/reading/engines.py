"""Chooses an engine, and loads only that one: either may be installed without the other."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tfrecord_kit.augment.plan import is_bare_function, needs_native, plan_augmentation, title_of
from tfrecord_kit.augment.steps.geometry import ScaleJitter
from tfrecord_kit.common.arrays import Bytes
from tfrecord_kit.common.machine import require_tensorflow
from tfrecord_kit.common.text import parse_image_size
from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.errors import DataError, InstallError, OptionError
from tfrecord_kit.format.features import Image, column_feature
from tfrecord_kit.images.appearance import describe_special
from tfrecord_kit.reading.cropping import Cropping
from tfrecord_kit.reading.hosts import HostShare, share_of
from tfrecord_kit.reading.options import (
    BatchOptions,
    Engine,
    EvalBatchOptions,
    ImageSize,
    TrainBatchOptions,
)
from tfrecord_kit.reading.plans import EvalPlan, TrainPlan, fit_of

if TYPE_CHECKING:
    import tensorflow as tf

    from tfrecord_kit.reading.native.arrays import TrainArrays

_NATIVE_PACKAGES = {"numba": "numba", "cv2": "opencv-python-headless", "simplejpeg": "simplejpeg"}


def native_is_missing() -> str | None:
    """Why the native engine can't be loaded, if it can't."""
    for module, package in _NATIVE_PACKAGES.items():
        try:
            importlib.import_module(module)
        except (ImportError, OSError) as error:  # The latter from a shared library.
            return f"the native engine needs {package}, which doesn't load ({error})"
    return None


def why_graph(options: BatchOptions, *, is_remote: bool = False) -> str | None:
    """Why only the graph engine can give these batches as tf.data, if that is so."""
    if isinstance(options, TrainBatchOptions):
        for step in filter(is_bare_function, plan_augmentation(options.augment).steps):
            return f"{title_of(step)} is a TensorFlow step, unless you wrap it in augment.NumpyStep"
        if options.service:
            return "a tf.data service's workers run no Python"
    if sys.modules.get("tensorflow"):  # Without it, this process has joined no cluster.
        from tfrecord_kit.reading.graph.hosts import drives_remote_workers

        is_remote = is_remote or drives_remote_workers()
    return "the cluster's workers run no Python" if is_remote else None


def choose_engine(
    options: BatchOptions, stored: StoredDataset | None = None, *, is_remote: bool = False
) -> tuple[Engine, str | None]:
    """The engine for tf.data: `native` if it can run, or else `graph` and any reason for that."""
    needy = next(_needing_native(options, stored), None)
    if options.engine == "graph":
        if needy:
            raise OptionError(
                f"{needy} needs the native engine. Leave out either that or the engine."
            )
        return "graph", None
    obstacle = why_graph(options, is_remote=is_remote)
    if not (needy or options.engine):
        obstacle = obstacle or native_is_missing()
        return ("graph", obstacle) if obstacle else ("native", None)
    if obstacle:
        wish = f"{needy} needs" if needy else "You asked for"
        raise OptionError(f"{wish} the native engine, but {obstacle}. Leave one of them out.")
    require_native()
    return "native", None


def _needing_native(options: BatchOptions, stored: StoredDataset | None) -> Iterator[str]:
    features, label = stored.schema.features if stored else {}, stored and stored.schema.label
    if label and label.is_spatial and options.asks_for("label"):
        yield f"Reading {label.description}"
    if (fit_of(stored, options) if stored else options.fit) == "pad":
        yield 'fit="pad"'
    if "transform" in (options.features or ()):
        yield 'The feature "transform"'
    if options.views:
        yield "views="
    augment = plan_augmentation(options.augment)
    yield from map(title_of, filter(needs_native, augment.steps))
    if isinstance(options, TrainBatchOptions):
        if isinstance(augment.crop, ScaleJitter):
            yield title_of(augment.crop)
        if options.balance:
            yield "balance="
        asked = [*(options.features or ()), *map(column_feature, options.columns or ())]
        if any(feature.is_drawn for name, feature in features.items() if name in asked):
            yield "Drawing one of several captions"
    if options.interpolation == "bicubic":
        yield 'interpolation="bicubic"'


def _check_graph_can_read(stored: StoredDataset, options: BatchOptions) -> None:
    """Refuses slices, training on a mixture, and records that are known to hold special images."""
    is_mixed = stored.mixture and isinstance(options, TrainBatchOptions)
    if is_mixed or stored.is_sliced(options.split):
        wish = "training on a mixture" if is_mixed else "a slice of a split"
        why = why_graph(options) or native_is_missing() or "you asked for the graph engine"
        other = "a list of the datasets" if is_mixed else "a whole split"
        raise OptionError(
            f"{stored.root}: {wish} needs the native engine, but {why}. "
            f"Change that, or read {other}."
        )
    if stored.schema.image.special_images and options.asks_for("image"):
        kinds = ", ".join(map(describe_special, stored.schema.image.special_images))
        obstacle = why_graph(options) or native_is_missing()
        fix = f"It must run, as {obstacle}. So store the images with `tfrk shard`."
        raise DataError(
            f"{stored.root}: the records hold {kinds}, which the graph engine would misread. "
            + (fix if obstacle else "Leave the choice of engine to the reader.")
            + " `tfrk verify --decode` counts them."
        )


def _runs_graph(stored: StoredDataset, options: BatchOptions) -> bool:
    engine, _ = choose_engine(options, stored)
    if engine == "graph":
        _check_graph_can_read(stored, options)
    return engine == "graph"


def train_arrays(
    stored: StoredDataset, options: TrainBatchOptions, share: HostShare | None = None
) -> TrainArrays:
    plan = TrainPlan(stored, options, share or share_of(options.host, options.batch_size))
    require_native()
    from tfrecord_kit.reading.native.arrays import TrainArrays

    return TrainArrays(plan)


def train_batches(
    stored: StoredDataset, options: TrainBatchOptions, *, goes_on: bool = False
) -> tf.data.Dataset:
    """With `goes_on`, a new iterator goes on from the last, as one of arrays does."""
    require_tensorflow("Reading batches as tf.data")
    from tfrecord_kit.reading.graph.from_arrays import train_dataset
    from tfrecord_kit.reading.graph.hosts import share_in_strategy
    from tfrecord_kit.reading.graph.training import TrainGraph

    share = share_in_strategy(options)
    if _runs_graph(stored, options):
        return TrainGraph(TrainPlan(stored, options, share), goes_on=goes_on).batches()
    return train_dataset(train_arrays(stored, options, share), goes_on=goes_on)


def train_stages(stored: StoredDataset, options: TrainBatchOptions) -> dict[str, tf.data.Dataset]:
    """The graph engine's pipeline, cut after each stage, for the profiler."""
    from tfrecord_kit.reading.graph.hosts import share_in_strategy
    from tfrecord_kit.reading.graph.training import TrainGraph

    _runs_graph(stored, replace(options, engine="graph"))
    return dict(TrainGraph(TrainPlan(stored, options, share_in_strategy(options))).stages())


def eval_batches(
    stored: StoredDataset, options: EvalBatchOptions, watches_labels: bool
) -> tf.data.Dataset:
    require_tensorflow("Reading batches as tf.data")
    from tfrecord_kit.reading.graph.evaluation import eval_graph, padded_as_needed
    from tfrecord_kit.reading.graph.from_arrays import eval_dataset
    from tfrecord_kit.reading.graph.hosts import share_in_strategy

    is_graph = _runs_graph(stored, options)
    plan = EvalPlan(stored, options, share_in_strategy(options), watches_labels)
    if is_graph:
        return padded_as_needed(eval_graph(plan), plan)
    from tfrecord_kit.reading.native.arrays import EvalArrays

    return padded_as_needed(eval_dataset(EvalArrays(plan)), plan)


def decode_for_evaluation(
    files: Sequence[bytes],
    *,
    channels: int,
    image_size: ImageSize,
    crop_fraction: float = 1.0,
    engine: Engine = "graph",
) -> Bytes:
    """The uint8 pixels that evaluation would give if a dataset held these image files."""
    size = parse_image_size(image_size)
    cropping = Cropping(stored_size=None, size=size, crop_fraction=crop_fraction)
    if engine == "graph":
        import tensorflow as tf

        from tfrecord_kit.reading.graph.decode import GraphDecoder

        decoder = GraphDecoder(encoding="mixed", channels=channels, cropping=cropping)
        return np.asarray(decoder(tf.constant(list(files), tf.string)))
    require_native()
    from tfrecord_kit.images.jpeg.decoder import side_by_side
    from tfrecord_kit.reading.native.decoding import NativeDecoder

    def fault(n: int, reason: str) -> DataError:
        return DataError(f"Input {n} {reason}.")

    schema = RecordSchema(features={"image": Image(channels=cast(Any, channels))})
    native, images = NativeDecoder(schema, cropping), np.empty((len(files), *size, channels), "u1")
    stored = native.open(*side_by_side(files), indices=np.arange(len(files)), fault=fault)
    native.decode(stored, 0, images)
    return images


def require_native() -> None:
    if cause := native_is_missing():
        packages = " ".join(_NATIVE_PACKAGES.values())
        raise InstallError(f"{cause[0].upper()}{cause[1:]}. Run:\npip install {packages}")
