"""The manifest: the one file that says what a dataset is. docs/format.md describes each key."""

import json
import math
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import msgspec

from tfrecord_kit.common.text import plural
from tfrecord_kit.errors import DataError
from tfrecord_kit.format import naming
from tfrecord_kit.format.features import KINDS, Feature, HasFeatures, Image, Label, Numbers, Text
from tfrecord_kit.format.old_manifests import old_checksum, translated
from tfrecord_kit.format.records import crc32c
from tfrecord_kit.storage import join, storage_for

FORMAT_VERSION = 3
MAX_MANIFEST_BYTES = 128_000_000
ADOPTED = "adopted"
"""The key in an adopted manifest's options. Its value is "folder", or "files" for a selection."""

Compression = Literal["gzip", "zlib"]

_ROLES = {"image": Image, "label": Label, "id": Text}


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
    num_unlabelled: int = 0
    class_totals: tuple[int, ...] = ()  # The objects or pixels of each class, if it has any.

    @classmethod
    def counting(
        cls,
        labels: Counter[int],
        num_classes: int,
        *,
        num_examples: int | None = None,
        totals: Counter[int] | None = None,
    ) -> "Split":
        """A split from its counts by class, with -1 for no label. Tags need `num_examples`."""
        return cls(
            num_examples=labels.total() if num_examples is None else num_examples,
            class_counts=tuple(labels[label] for label in range(num_classes)),
            num_unlabelled=labels[-1],
            class_totals=tuple(totals[label] for label in range(num_classes)) if totals else (),
        )

    @property
    def unlabelled(self) -> int:
        return self.num_unlabelled


@dataclass(frozen=True, kw_only=True)
class Counts:
    found: int
    written: int
    rejected: int = 0
    ignored: int = 0


@dataclass(frozen=True, kw_only=True)
class Changes:
    """What an update did. An image that was edited, renamed, relabelled or moved is changed."""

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
class Manifest(HasFeatures):
    name: str
    build: str
    features: dict[str, Feature]
    counts: Counts
    splits: dict[str, Split]
    index: StoredFile | None  # Compressed shards have none.
    shards: tuple[Shard, ...]
    options: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    compression: Compression | None = None
    sorted_by_class: bool = False
    shard_root: str | None = None
    writer: str | None = None  # A hash of the code with which `tfrk shard` named the build.
    warnings: tuple[str, ...] = ()  # What `tfrk shard` found in the images, for a rerun to repeat.
    updates: tuple[Update, ...] = ()  # The latest runs of `tfrk shard --update`, oldest first.
    # Black and white, in the source's images of over 8 bits. Empty if it has none. None if
    # each was stretched, or scaled by its type, which is all that the earlier releases did.
    value_range: tuple[float, ...] | None = None

    def shard_path(self, dataset_folder: str, shard: Shard) -> str:
        return join(self.shard_root or dataset_folder, shard.folder, shard.name)


def encode_manifest(manifest: Manifest) -> bytes:
    features = {name: feature.to_json() for name, feature in manifest.features.items()}
    keys = {"format_version": FORMAT_VERSION, **asdict(manifest), "features": features}
    return json.dumps(keys | {"checksum": _checksum(keys)}, indent=1).encode() + b"\n"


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
        is_old = version < 3
        manifest = _manifest(translated(keys) if is_old else keys, path)
        checksum = old_checksum(keys) if is_old else _checksum(keys)
    except (ValueError, RecursionError) as error:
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


def _checksum(keys: dict[str, Any]) -> int:
    # Over a fixed list of values, so that keys which later releases add never change it.
    def listed(values: Any, *names: str) -> Any:
        return values and [values.get(name) for name in names]

    file, counts = (
        ("name", "num_bytes", "crc32c"),
        ("num_examples", "class_counts", "num_unlabelled"),
    )
    meaning = [
        listed(keys, "build", "features", "compression"),
        listed(keys["index"], *file),
        {name: listed(split, *counts) for name, split in keys["splits"].items()},
        [listed(shard, *file, "folder", "split", "num_records") for shard in keys["shards"]],
    ]
    return crc32c(json.dumps(meaning, separators=(",", ":"), sort_keys=True).encode())


def _manifest(keys: dict[str, Any], path: str) -> Manifest:
    """The manifest with these keys. Raises ValueError if they are damaged, or disagree."""
    entries = msgspec.convert(keys.get("features"), dict[str, dict[str, Any]])
    manifest = replace(
        msgspec.convert(keys | {"features": {}}, Manifest),
        features={name: _feature(name, entry, path) for name, entry in entries.items()},
    )
    if not manifest.has_image_key:
        raise ValueError("no feature is named 'image'")
    label = manifest.label
    if isinstance(label, Numbers) and not label.targets:
        raise ValueError("the label has no targets")
    if (ends := manifest.value_range) and (len(ends) != 2 or not 0 < ends[1] - ends[0] < math.inf):
        raise ValueError("the value_range is impossible")
    _check_names(manifest)
    _check_counts(manifest)
    return manifest


def _feature(name: str, entry: dict[str, Any], path: str) -> Feature:
    kind = entry.get("kind")
    if isinstance(kind, str) and kind not in KINDS:
        raise DataError(
            f"{path}: the feature {name!r} is of the kind {kind!r:.60}, which this tfrecord-kit "
            "doesn't know. Upgrade tfrecord-kit."
        )
    if not isinstance(kind, str) or not issubclass(KINDS[kind], _ROLES.get(name, Feature)):
        raise ValueError(f"the feature {name!r} can't be of the kind {kind!r:.60}")
    try:
        feature = msgspec.convert(entry, KINDS[kind])
        feature.validate()
    except ValueError as error:
        raise ValueError(f"the feature {name!r}: {error}") from None
    return feature


def _check_names(manifest: Manifest) -> None:
    names = [shard.name for shard in manifest.shards]
    folders = [part for s in manifest.shards if s.folder for part in s.folder.split("/")]
    for name in (*names, *folders, *([manifest.index.name] if manifest.index else [])):
        if name in ("", ".", "..") or any(character in name for character in "/\\\0"):
            raise ValueError(f"{name!r} is not a plain file name")
    if len({(shard.folder, shard.name) for shard in manifest.shards}) < len(names):
        raise ValueError("a shard is listed twice")


def _check_counts(manifest: Manifest) -> None:
    records = dict.fromkeys(manifest.splits, 0)
    for shard in manifest.shards:
        sizes = shard.num_records, shard.num_bytes
        if shard.split not in records or not all(0 <= size < 2**63 for size in sizes):
            raise ValueError(f"shard {shard.name!r} has an unknown split or an impossible size")
        records[shard.split] += shard.num_records
    for name, split in manifest.splits.items():
        if split.num_examples != records[name]:
            raise ValueError(f"the examples of split {name!r} aren't the sum of its shards'")
        counts = split.class_counts
        is_single = manifest.label is None or manifest.label.is_single_class
        if (
            len(counts) != len(manifest.classes)
            or len(split.class_totals) not in (0, len(counts))
            or min((split.unlabelled, *counts, *split.class_totals)) < 0
            or max(counts, default=0) + split.unlabelled > split.num_examples
            or (is_single and sum(counts) + split.unlabelled != split.num_examples)
        ):
            raise ValueError(f"the class counts of split {name!r} don't fit the classes")
    total = manifest.counts
    if total.written != sum(records.values()):
        raise ValueError("counts.written isn't the sum of the splits")
    if total.found != total.written + total.rejected + total.ignored:
        raise ValueError("counts.found isn't written + rejected + ignored")
