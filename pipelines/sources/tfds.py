"""A TFDS dataset of labelled images as a source for `WriteImageShards`."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

from pipelines.labels.kinds import LABEL_KINDS
from pipelines.labels.stated_types import stated_columns
from pipelines.options import ShardOptions
from pipelines.source_image import Loader
from pipelines.sources.opened import OpenedSource
from pipelines.sources.other_commands import advice_for
from pipelines.sources.record_files import RecordFile, RecordSource
from pipelines.sources.tfds_records import TfdsColumn, TfdsContents
from tfrecord_kit.dataset.model import StoredShard
from tfrecord_kit.errors import DataError, InstallError, OptionError, option
from tfrecord_kit.format import naming
from tfrecord_kit.format.features import Column
from tfrecord_kit.storage import absolute, base_name, is_remote, join, storage_for

_NAME_OR_FOLDER = "Give a dataset's name, or the folder of a prepared version."


def open_tfds(
    dataset: str | os.PathLike[str],
    options: ShardOptions,
    *,
    dest: str,
    data_dir: str | os.PathLike[str] | None,
    image_key: str | None,
    label_key: str | None,
    columns: Sequence[str] = (),
) -> OpenedSource:
    builder = _find_builder(os.fspath(dataset), None if data_dir is None else absolute(data_dir))
    folder = absolute(builder.data_dir)
    if folder == dest:
        raise OptionError(f"{folder}: this is the source too. Choose a new folder for the dataset.")
    image_key, image = _choose_feature(builder, "image", image_key, _is_image)
    kind = LABEL_KINDS[options.task]
    is_label = _is_numbers if kind.is_numeric else _is_tags if kind.is_list else _is_class
    label_key, label = _choose_feature(builder, "label", label_key, is_label)
    stored_columns = {
        name: _column(builder, name, c) for name, c in stated_columns(columns).items()
    }
    if not builder.is_prepared():
        _prepare(builder, dry_run=options.dry_run)
    is_grey = tuple(image.shape[2:]) in ((), (1,))
    is_file = isinstance(image, tfds.features.Image)
    others = [k for k, f in _flattened(builder.info.features) if _is_image(f) and k != image_key]
    left_out = (
        f"{builder.name}: the images or masks of {', '.join(map(repr, others))} are left out."
    )
    contents = TfdsContents(
        image_key=image_key,
        label_key=label_key,
        kind=kind,
        classes=_class_names(label),
        columns=stored_columns,
        tensor_shape=None if is_file else (image.shape[0], image.shape[1], 1 if is_grey else 3),
        tensor_encoding=None if is_file else image.to_json_content().encoding,
        as_grey_pixels=is_grey and options.encoding == "raw",
    )
    records = RecordSource(
        contents=contents,
        warnings=(left_out,) if others else (),
        is_array_record=_file_format(builder) == "array_record",
    )
    version = image_key if others else ""  # The labels are part of the listing.
    return OpenedSource(
        parts=list(_shards(builder, folder)),
        list_part=records.list_file,
        loader=Loader(load=records.load, channels=1 if is_grey else 3, version=version),
        options=replace(
            options, name=options.name or builder.name, classes=options.classes or contents.classes
        ),
        reads=[folder],
    )


def _find_builder(dataset: str, data_dir: str | None) -> Any:
    gcs_utils._is_gcs_disabled = True  # Or TFDS looks for metadata in Google's own bucket.
    folder = absolute(dataset)
    is_prepared_folder = storage_for(folder).stat(join(folder, naming.TFDS_INFO)) is not None
    try:
        if is_prepared_folder:
            return tfds.builder_from_directory(folder)
        if is_remote(dataset) or dataset.startswith(("/", ".", "~")):
            raise FileNotFoundError(f"it has no {naming.TFDS_INFO}")
        if tfds.core.naming.parse_builder_name_kwargs(dataset)[0].namespace:
            raise ValueError("a community dataset must be prepared first, with TFDS itself")
        return tfds.builder(dataset, data_dir=data_dir)
    except tfds.core.DatasetNotFoundError:
        raise DataError(
            f"{dataset}: TFDS knows no such dataset, and none is prepared in "
            f"{data_dir or tfds.core.constants.DATA_DIR}. "
            + advice_for(folder, f"Check the name and {option('data_dir')}.", tried="tfds")
        ) from None
    except ImportError as error:
        raise _missing_package(dataset, error) from error
    except Exception as error:  # A builder is anybody's code, and may raise anything.
        raise DataError(
            f"{dataset}: TFDS can't open it: {_first_lines(error)}\n"
            + advice_for(folder, _NAME_OR_FOLDER, tried="tfds")
        ) from error


def _prepare(builder: Any, *, dry_run: bool) -> None:
    if dry_run:
        raise DataError(
            f"{builder.data_dir}: TFDS hasn't prepared {builder.name} yet, and "
            f"{option('dry_run', True)} writes nothing. Run the command without it, or check "
            f"{option('data_dir')}."
        )
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Its progress is no result of ours.
            builder.download_and_prepare(download_config=config)
    except ImportError as error:
        raise _missing_package(builder.name, error) from error
    except Exception as error:  # A builder is anybody's code, and may raise anything.
        raise DataError(
            f"{builder.data_dir}: TFDS failed to prepare {builder.name}: {_first_lines(error)}"
        ) from error


def _choose_feature(
    builder: Any, role: str, key: str | None, fits: Callable[[Any], bool]
) -> tuple[str, Any]:
    features = dict(_flattened(builder.info.features))
    fitting = sorted(name for name, feature in features.items() if fits(feature))
    kinds = {"image": tfds.features.Image, "label": tfds.features.ClassLabel}
    typed = [name for name in fitting if isinstance(features[name], kinds[role])]
    supervised = builder.info.supervised_keys or (None, None)
    guesses = [supervised[role == "label"], role, *(typed if len(typed) == 1 else ())]
    for guess in [key] if key else guesses:
        if guess in fitting:
            return guess, features[guess]
    if not fitting:
        raise DataError(
            f"{builder.name}: none of its features ({', '.join(features)}) is one {role} for each "
            f"example. Choose another dataset, or the {option('task')} that fits its labels."
        )
    cause = f"{key!r} is no {role} feature" if key else f"it doesn't say which is its {role}"
    raise OptionError(f"{builder.name}: {cause}. Give --{role}-key: {' or '.join(fitting)}.")


def _flattened(feature: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    members = feature.feature if type(feature) is tfds.features.Sequence else feature
    if not isinstance(members, tfds.features.FeaturesDict):
        yield name, feature
        return
    for key, member in members.items():
        part = member if members is feature else tfds.features.Sequence(member)
        yield from _flattened(part, f"{name}/{key}" if name else key)


def _column(builder: Any, name: str, stated: Column | None) -> TfdsColumn:
    features = dict(_flattened(builder.info.features))
    fitting = [
        key for key, feature in features.items() if _is_class(feature) or _is_numbers(feature)
    ]
    if name not in fitting:
        raise OptionError(
            f"{builder.name}: {name!r} is no feature of text, a class or a fixed number of "
            f"numbers. Give {option('columns')} some of: {', '.join(sorted(fitting))}."
        )
    return TfdsColumn(tuple(features[name].shape), _class_names(features[name]), stated)


def _class_names(feature: Any) -> tuple[str, ...] | None:
    return tuple(feature.names) if getattr(feature, "num_classes", None) else None


def _is_image(feature: Any) -> bool:
    if isinstance(feature, tfds.features.Image):
        return feature.np_dtype in (np.uint8, np.uint16)
    if type(feature) is not tfds.features.Tensor or feature.np_dtype != np.uint8:
        return False
    shape = tuple(feature.shape)
    return len(shape) >= 2 and None not in shape and shape[2:] in ((), (1,), (3,))


def _is_class(feature: Any) -> bool:
    is_scalar = isinstance(feature, tfds.features.Tensor) and tuple(feature.shape) == ()
    return is_scalar and np.dtype(feature.np_dtype).kind != "f"


def _is_tags(feature: Any) -> bool:
    return type(feature) is tfds.features.Sequence and _is_class(feature.feature)


def _is_numbers(feature: Any) -> bool:
    is_other = _is_image(feature) or isinstance(feature, tfds.features.ClassLabel)
    if is_other or not isinstance(feature, tfds.features.Tensor):
        return False
    is_listed = getattr(feature.to_json_content(), "encoding", "none") in ("none", "")
    return is_listed and None not in feature.shape and np.dtype(feature.np_dtype).kind in "biuf"


def _file_format(builder: Any) -> str:
    name = builder.info.file_format.value if builder.info.file_format else "tfrecord"
    if name != "tfrecord" and (name != "array_record" or is_remote(str(builder.data_dir))):
        raise DataError(
            f"{builder.data_dir}: TFDS prepared it as {name}, and only TFRecord and local "
            f"ArrayRecord files are read. Give another {option('data_dir')}, to prepare it anew."
        )
    return str(name)


def _shards(builder: Any, folder: str) -> Iterator[RecordFile]:
    for name, split in builder.info.splits.items():
        first = 0
        for path, count in zip(split.filepaths, split.shard_lengths, strict=True):
            file = join(folder, base_name(str(path)))
            shard = StoredShard(
                path=file, split=name, num_bytes=0, num_records=count, compression=None
            )
            yield RecordFile(shard, first)
            first += count


def _missing_package(dataset: str, error: ImportError) -> InstallError:
    while isinstance(error.__cause__, ImportError):  # TFDS wraps it in a dump of the example.
        error = error.__cause__
    return InstallError(
        f"{dataset}: TFDS needs another package for it: {_first_lines(error)}\n"
        'If that is TensorFlow, run in a checkout of tfrecord-kit: pip install ".[tensorflow]"'
    )


def _first_lines(error: Exception) -> str:
    return "\n".join(str(error).strip().splitlines()[:12]) or type(error).__name__
