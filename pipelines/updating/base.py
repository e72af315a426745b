"""The base, which is the dataset that an update starts from: its settings and its examples."""

import pickle
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import structs
from xxhash import xxh3_64_intdigest

from pipelines.job.context import Job, KnownHashes, start_afresh
from pipelines.job.destination import Destination, DestinationContents, replaced_error
from pipelines.job.release import fingerprint_in
from pipelines.options import ShardOptions, drawn_splits, shaping_options
from pipelines.planning.copies import content_hash
from pipelines.planning.groups import group_key
from tfrecord_kit.dataset.origins import origin_lines
from tfrecord_kit.errors import DataError, OptionError, option
from tfrecord_kit.format import naming
from tfrecord_kit.format.example import feature_entry, parse_features
from tfrecord_kit.format.features import Column, Image
from tfrecord_kit.format.manifest import Manifest, Shard
from tfrecord_kit.format.origins import (
    CURRENT_LINE_END,
    Origin,
    OriginsLine,
    decode_line,
    labels_hash,
    placed_in,
)
from tfrecord_kit.format.records import FRAMING_BYTES, DamagedRecordError, read_records
from tfrecord_kit.images import SNIFF_BYTES, sniff_format

UNKNOWN_VERSION = "?"


class BaseShard(NamedTuple):
    """A shard of the base, with its line of the side file."""

    shard: Shard
    is_lost: bool
    line: bytes | None  # Compressed. None if the records must stand in for it.
    columns: dict[str, Column]
    image: Image
    id_key: str
    is_same_writer: bool


def find_base(
    destination: Destination, contents: DestinationContents, options: ShardOptions, channels: int
) -> Manifest | None:
    """The dataset in DEST, if any. Refuses one that this job would store in another way."""
    manifest = contents.manifest
    if manifest is None and naming.MANIFEST not in contents.files:
        return None
    if manifest is None or "shard_size" not in manifest.options:
        raise DataError(
            f"{destination.file(naming.MANIFEST)}: it is damaged, comes from a newer tfrecord-kit, "
            "or doesn't say which options the dataset was written with. Restore the manifest that "
            f"`tfrk shard` wrote, or {start_afresh()}."
        )
    before = manifest.options | {"seed": manifest.seed}
    now = shaping_options(options) | {"seed": options.seed}
    # An update takes the dataset's scale, which it may state but not change.
    before["value_range"] = manifest.value_range and list(manifest.value_range)
    if "value_range" not in now or manifest.value_range == ():
        now["value_range"] = before["value_range"]
    if options.keep_duplicates:  # It takes nothing away, so any update may start to give it.
        before["keep_duplicates"] = True
    before["uncertain"] = options.uncertain  # It only relabels.
    if differing := [key for key in before | now if before.get(key) != now.get(key)]:
        was, given = (", ".join(_flag(key, o.get(key)) for key in differing) for o in (before, now))
        raise OptionError(
            f"{destination.path}: the dataset was written with {was}, and this command has "
            f"{given}. Give the dataset's own options, or {start_afresh()}."
        )
    if (held := manifest.image.channels) != channels:
        raise DataError(
            f"{destination.path}: its images have {held} channels, and the source's "
            f"have {channels}. Check the source, or {start_afresh()}."
        )
    return manifest


def _flag(key: str, value: Any) -> str:
    if not value and key != "seed":
        return f"no {option(key)}"
    if key == "value_range":
        return option(key, f"{value[0]:.15g},{value[1]:.15g}")
    return option(key, "x".join(map(str, value)) if isinstance(value, list) else value)


def hashes_known(job: Job, base: Manifest, contents: DestinationContents) -> KnownHashes:
    name = naming.origins_name(base.build)
    if name not in contents.files:
        return "stored"
    first = next(_lines(job.destination.file(name), job), b"")
    if first.endswith(CURRENT_LINE_END) or _decoded(first, base.shards[0], job).knows_contents:
        return "content"
    return "source"


def look_at_base(job: Job) -> tuple[Manifest, DestinationContents]:
    contents = job.destination.look()
    if contents.manifest is None or contents.manifest.build != job.base:
        raise replaced_error(job.destination.path)
    return contents.manifest, contents


def lost_shards(manifest: Manifest, contents: DestinationContents) -> set[str]:
    lost = set(contents.lacking(manifest.shards))
    whole = (shard for shard in manifest.shards if shard.name not in lost)
    return lost | {s.name for s in whole if contents.files[s.name].crc32c not in (None, s.crc32c)}


def list_base(_: None, *, job: Job) -> Iterator[bytes]:
    """A pickled `BaseShard` for each shard."""
    manifest, contents = look_at_base(job)
    name, lost = naming.origins_name(manifest.build), lost_shards(manifest, contents)
    if lost and name not in contents.files:
        raise DataError(
            f"{job.destination.file(min(lost))}: this shard is missing or damaged, and only it "
            "knows its images' splits. Restore it, or update the copy that `tfrk repair` makes."
        )
    lines = _lines(job.destination.file(name), job) if name in contents.files else None
    level = 0 if job.owns_machine else 1  # Only a shuffle repays compressing.
    for shard in manifest.shards:
        yield pickle.dumps(
            BaseShard(
                shard=shard,
                is_lost=shard.name in lost,
                line=zlib.compress(next(lines, b""), level) if lines else None,
                columns=manifest.columns,
                image=manifest.image,
                id_key=manifest.keys.id or "id",
                is_same_writer=fingerprint_in(manifest.writer) == job.writer,
            )
        )
    list(lines or ())  # The last line's checksum follows it.


def _lines(path: str, job: Job) -> Iterator[bytes]:
    try:
        yield from origin_lines(path)
    except ValueError as error:
        raise _damaged(job, error) from None


def _decoded(text: bytes, shard: Shard, job: Job) -> OriginsLine:
    try:
        return decode_line(text, shard)
    except ValueError as error:
        raise _damaged(job, error) from None


def _damaged(job: Job, cause: Exception) -> DataError:
    return DataError(
        f"{job.destination.file(naming.origins_name(job.base or ''))}: the file is damaged "
        f"({cause}). Restore it, or delete it: the update then reads every image instead."
    )


def origins_of(part: BaseShard, job: Job) -> OriginsLine:
    """A shard's line of the side file, less what no longer holds for this job."""
    if part.line is None:
        examples = placed_in(part.shard, map(structs.astuple, _scanned(part, job)))
        return OriginsLine(part.shard.crc32c, None, examples, [], [])
    line = _decoded(zlib.decompress(part.line), part.shard, job)
    if not line.knows_contents:  # Such a line also spells each group as its source did.
        line = line._replace(examples=_regrouped(line.examples), former=_regrouped(line.former))
    if part.is_lost:
        line = line._replace(examples=[structs.replace(o, shard="") for o in line.examples])
    elif not line.knows_contents:
        line = line._replace(examples=_with_stored_contents(line.examples, part, job))
    if line.loader != job.encoder.loader_version or not line.knows_contents:
        line = line._replace(
            examples=[structs.replace(origin, version=UNKNOWN_VERSION) for origin in line.examples]
        )
    if line.loader != job.encoder.loader_version or not part.is_same_writer:
        line = line._replace(rejects=[reject._replace(size=-1) for reject in line.rejects])
    return line


def _regrouped(origins: list[Origin]) -> list[Origin]:
    return [structs.replace(origin, group=group_key(origin.group)) for origin in origins]


def _with_stored_contents(origins: list[Origin], part: BaseShard, job: Job) -> list[Origin]:
    """A record that is a copy of its source gives that file's content hash."""
    copied = {origin.id for origin in origins if origin.image_hash == origin.source_hash}
    stored = {}
    with suppress(DamagedRecordError):
        for origin in _scanned(part, job) if copied else ():
            stored[origin.id] = origin.content_hash
    return [
        structs.replace(o, content_hash=stored[o.id]) if o.id in copied and o.id in stored else o
        for o in origins
    ]


def _scanned(part: BaseShard, job: Job) -> Iterator[Origin]:
    """A shard's origins, as its records tell them. Each stored image stands in for its source."""
    path, split = job.destination.file(part.shard.name), part.shard.split
    drawn = split if split in drawn_splits(job.options) else None
    height_key, width_key = part.image.size_keys or ("height", "width")
    job.monitor.begin("Reading the dataset", unit="images")
    with job.destination.storage.open(path) as stream:
        for payload in read_records(stream, path):
            features = parse_features(payload)
            image = features[part.image.key][0]
            columns = b"".join(
                feature_entry(column.key, column.feature.list_kind, features[column.key])
                for column in part.columns.values()
            )
            image_hash = xxh3_64_intdigest(image)
            job.monitor.advance(1)
            yield Origin(
                id=features[part.id_key][0].decode(),
                drawn=drawn,
                group=None,
                source_hash=image_hash,
                content_hash=content_hash(image),
                version=UNKNOWN_VERSION,
                image_hash=image_hash,
                labels_hash=labels_hash(tuple(features.get("label", ())), columns),
                record_bytes=len(payload) + FRAMING_BYTES,
                encoding="raw" if part.image.is_raw else str(sniff_format(image[:SNIFF_BYTES])),
                height=features[height_key][0],
                width=features[width_key][0],
            )
