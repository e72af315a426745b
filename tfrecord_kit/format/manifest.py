"""The manifest: the one file that says what a dataset is. docs/format.md describes each key."""

import json
import math
from collections import Counter
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

from tfrecord_kit.common.text import plural
from tfrecord_kit.errors import DataError
from tfrecord_kit.format import naming
from tfrecord_kit.format.records import crc32c
from tfrecord_kit.format.typed_json import ShapeError, from_json
from tfrecord_kit.storage import join, storage_for

FORMAT_VERSION = 2
# The first release would ignore these keys, and misread the records. Only a manifest that sets
# one of them is format 2.
_FORMAT_2_KEYS = ("packing", "label_storage", "special_images", "task", "targets")
_ABSENT_UNLESS_SET = (*_FORMAT_2_KEYS, "columns", "updates", "value_range")
MAX_MANIFEST_BYTES = 128_000_000
ADOPTED = "adopted"
"""The key in an adopted manifest's options. Its value is "folder", or "files" for a selection."""

Encoding = Literal["jpeg", "png", "mixed", "raw"]
Compression = Literal["gzip", "zlib"]
Task = Literal["classification", "multilabel", "regression"]
ColumnType = Literal["int64", "float32", "category", "text"]
LabelStorage = Literal["int64", "float", "text", "one_hot_int64", "one_hot_float"]
Container = Literal["bytes", "list", "tensor", "base64", "zlib"]
PixelType = Literal[
    "file", "uint8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64"
]


@dataclass(frozen=True, kw_only=True)
class StoredFile:
    name: str
    num_bytes: int
    crc32c: int


@dataclass(frozen=True, kw_only=True)
class Shard(StoredFile):
    split: str
    num_records: int
    folder: str = ""  # Adopted records may lie in sub-folders, such as train/.


@dataclass(frozen=True, kw_only=True)
class Split:
    num_examples: int
    class_counts: tuple[int, ...]
    num_unlabelled: int | None = None  # Only for tags and numbers, where the counts don't tell.

    @classmethod
    def counting(
        cls, labels: Counter[int], num_classes: int, *, num_examples: int | None = None
    ) -> "Split":
        """`labels` counts classes, and -1 for no label. Tags and numbers need `num_examples`."""
        class_counts = tuple(labels[label] for label in range(num_classes))
        if num_examples is None:
            return cls(num_examples=labels.total(), class_counts=class_counts)
        return cls(num_examples=num_examples, class_counts=class_counts, num_unlabelled=labels[-1])

    @property
    def unlabelled(self) -> int:
        if self.num_unlabelled is not None:
            return self.num_unlabelled
        return self.num_examples - sum(self.class_counts)


@dataclass(frozen=True, kw_only=True)
class Counts:
    found: int
    written: int
    rejected: int = 0
    ignored: int = 0


@dataclass(frozen=True, kw_only=True)
class Changes:
    """An image that was edited, renamed, relabelled or moved counts as changed."""

    added: int = 0
    removed: int = 0
    changed: int = 0
    new_classes: tuple[str, ...] = ()

    def __str__(self) -> str:
        added, names = plural(self.added, "image"), self.new_classes
        counts = f"{added} added, {self.removed:,} removed, {self.changed:,} changed"
        listed = ", ".join(names[:10]) + (", ..." if names[10:] else "")
        classes = f"; {plural(len(names), 'new class', 'new classes')} ({listed})"
        return counts + classes if names else counts


@dataclass(frozen=True, kw_only=True)
class Update:
    base: str  # The build before it,
    build: str  # and after.
    changes: Changes


@dataclass(frozen=True, kw_only=True)
class FeatureKeys:
    """Where an Example keeps each part. Adopted records have keys of their own, or lack some."""

    image: str = "image"
    label: str | None = "label"
    id: str | None = "id"


@dataclass(frozen=True, kw_only=True)
class Column:
    """A further feature of each record. A missing value is NaN, the category -1, or empty text."""

    key: str  # Of the feature. It is the column's name, unless the record uses that otherwise.
    dtype: ColumnType
    shape: tuple[int, ...] = ()  # The feature lists the values in row-major order.
    categories: tuple[str, ...] = ()  # A category is stored as an int64: its position here.


@dataclass(frozen=True, kw_only=True)
class Packing:
    """How the image feature holds pixels, or with the type "file" an image file."""

    container: Container
    dtype: PixelType
    depth: Literal[1, 3, 4] = 3
    channels_first: bool = False
    value_range: tuple[float, float] = (0.0, 255.0)  # Black and white.
    size: tuple[int, int] | None = None  # Or else each record gives its own:
    size_keys: tuple[str, ...] = ()  # in these features or, if there are none, in its tensor.

    @property
    def is_scaled(self) -> bool:
        return (self.dtype, self.value_range) != ("uint8", (0, 255))

    @property
    def is_like_ours(self) -> bool:
        """Whether the bytes are those that `--encoding raw` stores."""
        is_in_order = self.depth == 1 or (self.depth == 3 and not self.channels_first)
        return self.container == "bytes" and is_in_order and not self.is_scaled


@dataclass(frozen=True, kw_only=True)
class Manifest:
    name: str
    build: str
    classes: tuple[str, ...]
    encoding: Encoding
    channels: Literal[1, 3]
    image_size: tuple[int, int] | None  # (height, width), if all images share it.
    counts: Counts
    splits: dict[str, Split]
    index: StoredFile | None  # Compressed shards have none.
    shards: tuple[Shard, ...]
    options: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    keys: FeatureKeys = FeatureKeys()
    compression: Compression | None = None
    sorted_by_class: bool = False
    shard_root: str | None = None
    writer: str | None = None  # A hash of the code with which `tfrk shard` named the build.
    warnings: tuple[str, ...] = ()  # What `tfrk shard` found in the images, for a rerun to repeat.
    packing: Packing | None = None
    label_storage: LabelStorage = "int64"
    # The kinds of adopted image that TensorFlow would misread. None if nobody has looked.
    special_images: tuple[str, ...] | None = None
    task: Task = "classification"
    targets: tuple[str, ...] = ()  # The names of a regression's numbers.
    columns: dict[str, Column] = field(default_factory=dict)
    updates: tuple[Update, ...] = ()  # The latest runs of `tfrk shard --update`, oldest first.
    # Black and white, in the source's images of over 8 bits. Empty if it has none. None if
    # each was stretched, or scaled by its type, which is all that the earlier releases did.
    value_range: tuple[float, ...] | None = None

    def shard_path(self, dataset_folder: str, shard: Shard) -> str:
        return join(self.shard_root or dataset_folder, shard.folder, shard.name)


def encode_manifest(manifest: Manifest) -> bytes:
    version = 2 if _format_2_values(manifest) else 1
    unset = set(_ABSENT_UNLESS_SET) - _settings(manifest).keys()
    values = {key: value for key, value in asdict(manifest).items() if key not in unset}
    values["splits"] = {name: _settings(split) for name, split in manifest.splits.items()}
    keys = {"format_version": version, **values, "checksum": _checksum(manifest)}
    return json.dumps(keys, indent=1).encode() + b"\n"


def decode_manifest(data: bytes, path: str) -> Manifest:
    def refusal(cause: str) -> DataError:
        return DataError(
            f"{path}: {cause}. Restore the file, or run `tfrk repair` to copy the records "
            "to a new dataset."
        )

    try:
        keys = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise refusal(f"the manifest is cut off or isn't JSON ({error})") from None
    version = keys.get("format_version") if isinstance(keys, dict) else None
    if type(version) is not int or version < 1:
        raise refusal("the manifest has no valid format_version")
    if version > FORMAT_VERSION:
        raise DataError(
            f"{path}: the dataset has format version {version}, and this tfrecord-kit reads up "
            f"to version {FORMAT_VERSION}. Upgrade tfrecord-kit."
        )
    try:
        manifest = from_json(Manifest, keys)
        _check_names(manifest)
        _check_counts(manifest)
        _check_pixels(manifest)
        _check_task(manifest)
        checksum = _checksum(manifest)
    except (ShapeError, RecursionError) as error:
        raise refusal(f"the manifest is damaged or was edited: {error}") from None
    if keys.get("checksum", checksum) != checksum:
        raise DataError(
            f"{path}: the manifest was edited, as its checksum shows. Restore the file or, if "
            'the edit is meant, delete its "checksum" key.'
        )
    return manifest


def find_manifest(folder: str) -> Manifest | None:
    """The manifest in `folder`, or None if there is no such file."""
    path = join(folder, naming.MANIFEST)
    try:
        data = storage_for(path).read(path, length=MAX_MANIFEST_BYTES + 1)
    except FileNotFoundError:
        return None
    if len(data) > MAX_MANIFEST_BYTES:
        raise DataError(f"{path}: over 128 MB, so it is no manifest of ours. Move it away.")
    return decode_manifest(data, path)


def _checksum(manifest: Manifest) -> int:
    # Over a fixed list of values, so that keys which later releases add never change it.
    index, keys = manifest.index, manifest.keys
    meaning: list[Any] = [
        [manifest.build, manifest.classes, manifest.encoding, manifest.channels],
        [manifest.image_size, keys.image, keys.label, keys.id, manifest.compression],
        [index.name, index.num_bytes, index.crc32c] if index else None,
        sorted([name, s.num_examples, s.class_counts] for name, s in manifest.splits.items()),
        [
            [s.folder, s.name, s.split, s.num_records, s.num_bytes, s.crc32c]
            for s in manifest.shards
        ],
    ]
    if added := _format_2_values(manifest):
        meaning.append([added])
    if manifest.task != "classification":
        meaning.append(sorted([name, split.unlabelled] for name, split in manifest.splits.items()))
    text = json.dumps(meaning, separators=(",", ":"), sort_keys=True, default=_settings)
    return crc32c(text.encode())


def _format_2_values(manifest: Manifest) -> dict[str, Any]:
    return {k: value for k, value in _settings(manifest).items() if k in _FORMAT_2_KEYS and value}


def _settings(holder: Any) -> dict[str, Any]:
    """Leaves out a dataclass's defaults, so that a new field changes no stored checksum."""
    values = ((member, getattr(holder, member.name)) for member in fields(holder))
    return {member.name: value for member, value in values if value not in (member.default, {})}


def _check_names(manifest: Manifest) -> None:
    names = [shard.name for shard in manifest.shards]
    folders = [part for s in manifest.shards if s.folder for part in s.folder.split("/")]
    for name in (*names, *folders, *([manifest.index.name] if manifest.index else [])):
        if name in ("", ".", "..") or any(character in name for character in "/\\\0"):
            raise ShapeError(f"{name!r} is not a plain file name")
    if len({(shard.folder, shard.name) for shard in manifest.shards}) < len(names):
        raise ShapeError("a shard is listed twice")


def _check_counts(manifest: Manifest) -> None:
    records = dict.fromkeys(manifest.splits, 0)
    for shard in manifest.shards:
        if shard.split not in records or min(shard.num_records, shard.num_bytes) < 0:
            raise ShapeError(f"shard {shard.name!r} has an unknown split or a negative size")
        records[shard.split] += shard.num_records
    for name, split in manifest.splits.items():
        if split.num_examples != records[name]:
            raise ShapeError(f"the examples of split {name!r} aren't the sum of its shards'")
        counts = split.class_counts
        if (split.num_unlabelled is None) != (manifest.task == "classification"):
            raise ShapeError(f"num_unlabelled of split {name!r} doesn't fit the task")
        if (
            len(counts) != len(manifest.classes)
            or min((split.unlabelled, *counts)) < 0
            or max(counts, default=0) + split.unlabelled > split.num_examples
        ):
            raise ShapeError(f"the class counts of split {name!r} don't fit the classes")
    total = manifest.counts
    if total.written != sum(records.values()):
        raise ShapeError("counts.written isn't the sum of the splits")
    if total.found != total.written + total.rejected + total.ignored:
        raise ShapeError("counts.found isn't written + rejected + ignored")


def _check_task(manifest: Manifest) -> None:
    is_regression = manifest.task == "regression"
    if bool(manifest.targets) != is_regression or (is_regression and manifest.classes):
        raise ShapeError("the targets or the classes don't fit the task")
    for name, column in manifest.columns.items():
        if min(column.shape, default=1) < 1 or (column.categories and column.dtype != "category"):
            raise ShapeError(f"the column {name!r} has an impossible shape or categories")


def _check_pixels(manifest: Manifest) -> None:
    packing, is_raw = manifest.packing, manifest.encoding == "raw"
    if min(manifest.image_size or (int(not is_raw or packing is not None),)) < 1:
        raise ShapeError("image_size is missing or not positive")
    for ends in filter(None, (manifest.value_range, packing.value_range if packing else None)):
        if len(ends) != 2 or not 0 < ends[1] - ends[0] < math.inf:
            raise ShapeError("a value_range is impossible")
    if packing is None:
        return
    if min(packing.size or (1,)) < 1:
        raise ShapeError("the packing's size is impossible")
    if is_raw == (packing.dtype == "file") or (
        is_raw and min(packing.depth, 3) != manifest.channels
    ):
        raise ShapeError("the packing doesn't fit the encoding or the channels")
