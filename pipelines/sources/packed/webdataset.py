"""WebDataset's shards: tars in which the files of a sample follow each other, and share a name."""

import functools
import io
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, islice, starmap
from typing import Any, NamedTuple

import numpy as np

from pipelines.labels.stated_types import stated_columns
from pipelines.options import ShardOptions
from pipelines.source_image import BROKEN_LINK, MISSING, SourceImage
from pipelines.sources.opened import OpenedSource
from pipelines.sources.other_commands import advice_for
from pipelines.sources.packed.fields import (
    FieldChoices,
    FieldReader,
    choose_fields,
    flattened,
    label_keys,
    label_keys_given,
)
from pipelines.sources.packed.masks import find_mask_key, for_masks, with_mask
from pipelines.sources.packed.scratch import Scratch
from pipelines.sources.packed.split_files import find_split_files
from pipelines.sources.packed.tar_listing import PlacedMember, TarSource, tar_source
from tfrecord_kit.errors import DataError, OptionError, option
from tfrecord_kit.format.split_names import usual_split
from tfrecord_kit.format.text_file import read_lines, trimmed
from tfrecord_kit.images import has_image_extension
from tfrecord_kit.storage import Entry, base_name, join, map_requests, storage_for
from tfrecord_kit.storage.archives.kinds import ArchiveKind, archive_kind, archive_stem, is_part
from tfrecord_kit.storage.archives.members import Member
from tfrecord_kit.storage.archives.tars import TarStream, open_tar
from tfrecord_kit.storage.listing import is_hidden

_CLASS_NAMES = "classnames.txt"
_NUMBER_ENDINGS = ("cls", "cls2", "class", "count", "index", "inx", "id", "label", "labels")
_TEXT_ENDINGS = (*_NUMBER_ENDINGS, "txt", "text", "transcript", "json", "jsn")
_MAX_TEXT_BYTES = 16_000_000
_MAX_LINKED_TEXT_BYTES = 256
_MAX_ARRAY_BYTES = 1_000_000  # A larger one is no label.
_SAMPLES_LOOKED_AT = 200
_NO_IMAGE = (
    MISSING[0],
    "The sample has no image. Its files must follow each other, as `tar --sort=name` puts them.",
)
_VIEW = re.compile(r"\.[a-z_]+\d?")  # As in 0042.left.jpg, or 0042.cam1.jpg.

_Contents = PlacedMember | bytes | None  # Of an image, a file of fields, or one that can't be read.
_Files = list[tuple[str, _Contents]]


class WebDatasetShard(NamedTuple):
    tar: TarSource
    name: str  # Starts its samples' ids, since keys may repeat from shard to shard.
    split: str


class _Taken(NamedTuple):
    """Which of a sample's images are read, by their endings."""

    image: str | None
    mask: str | None
    first_dot: bool  # Whether a sample's name ends there.


@dataclass
class _Sample:
    key: str
    images: dict[str, PlacedMember] = field(default_factory=dict)  # By the ending of the name.
    fields: dict[str, Any] = field(default_factory=dict)
    fault: tuple[str, str] | None = None  # Of a file that would have given fields.
    ignored: list[tuple[str, str]] = field(default_factory=list)  # Names and reasons.
    arrays: list[tuple[str, str]] = field(default_factory=list)  # The keys and names of .npy files.


def open_webdataset(
    src: str, choices: FieldChoices, options: ShardOptions, scratch: Scratch, encoding: str | None
) -> OpenedSource:
    files = find_split_files(src, "tar", _is_named_like_a_shard)
    kinds = map_requests(_tar_kind, files.splits, near=src)
    purpose = choices.image_key, choices.label_key, options.task
    shards = [
        WebDatasetShard(tar_source(file, kind, scratch, *purpose), _stem(file, files.root), split)
        for (file, split), kind in zip(files.splits.items(), kinds, strict=True)
    ]
    firsts = {shard.split: shard.tar for shard in reversed(shards)}
    # An ending with a dot in it, such as left.jpg, says that the first dot ends a sample's name.
    given = [choices.image_key, *label_keys_given(choices), *stated_columns(choices.columns)]
    first_dot = any("." in key.strip(".").removesuffix(".npy") for key in filter(None, given))
    first_samples = {split: _first_samples(tar, first_dot) for split, tar in firsts.items()}
    samples = [sample for each in first_samples.values() for sample in each]
    _check_image_key(src, samples, choices.image_key)
    keys = list({key: None for sample in samples for key in sample.fields})
    endings = sorted({e for s in samples for e in s.images if has_image_extension(f"a.{e}")})
    if mask_key := find_mask_key(src, endings, keys, choices, options):
        choices, options = for_masks(choices, options)
    is_bare = not any(sample.fields and sample.images for sample in samples)
    if is_bare and label_keys_given(choices) != [""]:
        _check_has_no_labels(shards[0].tar, samples)
    labels = label_keys(src, keys, (), choices)
    names = _class_names(files.root, encoding) if len(labels) == 1 else []
    # The list names the usual label, and perhaps no other field.
    is_named = names and labels[0].lower().removesuffix(".npy") in ("cls", "label", "labels")
    unused = [e for e in endings if e != mask_key and not _is_chosen(e, choices.image_key)]
    left_out = f"{src}: the images or masks that end in {', '.join(unused[:10])} are left out."
    files = files._replace(warnings=(*files.warnings, *[left_out] * bool(unused)))

    def values_of(key: str) -> list[tuple[str, Any]]:
        return [(split, s.fields.get(key)) for split, each in first_samples.items() for s in each]

    named = {labels[0]: names} if is_named else {}
    reader = choose_fields(src, keys, named, values_of, choices, options, files)
    reader = replace(reader, typed=False)  # A list of names doesn't say what a field holds.
    lead = next((shard for shard in shards if shard.tar.scratch), shards[0])
    taken = _Taken(choices.image_key, mask_key, first_dot)
    return OpenedSource(
        parts=shards,
        list_part=functools.partial(_list_shard, reader=reader, taken=taken),
        loader=lead.tar.loader(),
        options=replace(options, name=options.name or files.name, classes=reader.classes),
        reads=[src],
    )


def _is_named_like_a_shard(name: str) -> bool:
    return is_part(name) or (archive_stem(name) is not None and not name.lower().endswith(".zip"))


def _tar_kind(file: Entry) -> ArchiveKind:
    kind = archive_kind(file.path)
    if kind is None or kind == "zip":
        advice = advice_for(file.path, tried="webdataset")
        raise DataError(f"{file.path}: this is no tar, as a WebDataset's shard is. {advice}")
    return kind


def _stem(file: Entry, root: str) -> str:
    name = file.path[len(root) :].lstrip("/")
    return archive_stem(name) or name


def _class_names(root: str, encoding: str | None) -> list[str]:
    path = join(root, _CLASS_NAMES)
    if storage_for(path).stat(path) is None:
        return []
    lines = read_lines(path, max_bytes=_MAX_TEXT_BYTES, encoding=encoding)
    return list(filter(None, map(trimmed, lines)))


def _first_samples(source: TarSource, first_dot: bool) -> list[_Sample]:
    with open_tar(source.path, source.kind) as tar:
        samples = _samples(tar, lambda member, _: PlacedMember(member), first_dot)
        return list(islice(samples, _SAMPLES_LOOKED_AT))


def _check_has_no_labels(source: TarSource, samples: list[_Sample]) -> None:
    """No image of the first samples has a field. Are the labels somewhere else?"""
    names = [placed.member.name for sample in samples for placed in sample.images.values()]
    unread = Counter(name.rpartition(".")[2] for name in names if not has_image_extension(name))
    fix = f"To store the images with no labels, give {option('label_key', '')}."
    if unread.keys() & {"tar", "csv"} or _has_class_folders(source, names):
        raise OptionError(
            f"{source.path}: this is no WebDataset, since its images have no files beside them "
            f"with their labels. For class folders or a label file, use `tfrk shard images`. {fix}"
        )
    for ending, count in unread.most_common(1):
        if count > 1 and count * 2 >= len(names) - count > 0:
            raise OptionError(
                f"{source.path}: its .{ending} files can't be read here. Save the labels as .cls, "
                f".label, .txt, .json, or .npy of up to 1 MB. {fix}"
            )


def _has_class_folders(source: TarSource, first_names: list[str]) -> bool:
    if not any("/" in name for name in first_names):
        return False
    with open_tar(source.path, source.kind) as tar:  # The first class may be long.
        names = (member.name for member in tar.members() if not is_hidden(member.name))
        folders = groupby(name.rpartition("/")[0] for name in names if has_image_extension(name))
        return len(list(islice(folders, 2))) > 1


def _check_image_key(src: str, samples: list[_Sample], image_key: str | None) -> None:
    endings = sorted({ending for sample in samples for ending in sample.images})
    if image_key and not any(_is_chosen(ending, image_key) for ending in endings):
        raise OptionError(
            f"{src}: the first samples have no file that ends in .{image_key}. Give "
            f"{option('image_key')} with one of {', '.join(endings) or 'their endings'}."
        )


def _is_chosen(ending: str, image_key: str | None) -> bool:
    return not image_key or ending in [key.lstrip(".") for key in image_key.lower().split(";")]


def _list_shard(
    shard: WebDatasetShard, *, reader: FieldReader, taken: _Taken
) -> Iterator[SourceImage]:
    with shard.tar.opened() as (tar, place):

        def place_chosen(member: Member, ending: str) -> PlacedMember:
            endings = (ending, ending.rpartition(".")[2])  # Its sample will tell which it is.
            is_chosen = any(_is_chosen(e, taken.image) or e == taken.mask for e in endings)
            return place(tar, member) if is_chosen else PlacedMember(member)

        for sample in _samples(tar, place_chosen, taken.first_dot):
            sample.ignored += [
                (n, "not_an_image") for k, n in sample.arrays if k not in reader.keys
            ]
            if sample.key:
                placed = sample.images.pop(taken.mask or "", None)
                image = _image_of(sample, shard, reader, taken.image)
                mask = _placed_image(placed, shard) if placed else None
                yield with_mask(image, mask) if taken.mask else image
            for name, reason in sample.ignored:
                yield SourceImage(id=f"{shard.name}/{name}", path=shard.tar.path, ignored=reason)


def _image_of(
    sample: _Sample, shard: WebDatasetShard, reader: FieldReader, image_key: str | None
) -> SourceImage:
    chosen = []
    for ending, placed in sample.images.items():
        name = placed.member.name
        if _is_chosen(ending, image_key) and (placed.is_image or has_image_extension(name)):
            chosen.append(ending)
        else:
            sample.ignored.append((name, "not_chosen" if image_key else "not_an_image"))
    if len(chosen) > 1:
        raise OptionError(
            f"{shard.tar.path}: the sample {sample.key} has several images. Give "
            f"{option('image_key')}: {' or '.join(chosen[:10])}. If they are samples of their "
            "own, their names have a dot too many: rename them, or use `tfrk shard images`."
        )
    placed = sample.images[chosen[0]] if chosen else PlacedMember(Member(sample.key))
    fault = sample.fault if reader.keys - sample.fields.keys() else None
    image = _placed_image(placed, shard, fault)
    image = image if chosen else replace(image, rejected=_NO_IMAGE)
    return reader.described(image, sample.fields, shard.tar.path)


def _placed_image(
    placed: PlacedMember, shard: WebDatasetShard, fault: tuple[str, str] | None = None
) -> SourceImage:
    member = placed.member
    is_link = member.hard_link or member.symbolic_link
    return SourceImage(
        id=f"{shard.name}/{member.name}",
        path=shard.tar.images_path,
        split=_split_of(member.name, shard),
        size=member.size,
        version=member.version,
        offset=member.offset,
        rejected=BROKEN_LINK if is_link else placed.rejected or fault,
    )


def _split_of(name: str, shard: WebDatasetShard) -> str:
    """One tar may hold train/ and test/."""
    folders = name.split("/")[:-1] if shard.split == "train" else ()
    return next(filter(None, map(usual_split, folders)), shard.split)


def _samples(
    tar: TarStream, place: Callable[[Member, str], PlacedMember], first_dot: bool
) -> Iterator[_Sample]:
    """Files that belong to no sample come in one with no key."""
    earlier: dict[str, _Contents] = {}  # What a hard link may lead to.
    strays = _Sample("")

    def members() -> Iterator[Member]:
        for member in tar.members():  # macOS puts a hidden file between those of a sample.
            if is_hidden(member.name) or "." not in base_name(member.name):
                reason = "hidden" if is_hidden(member.name) else "outside_samples"
                strays.ignored.append((member.name, reason))
            else:
                yield member

    def read(member: Member) -> tuple[str, _Contents]:
        ending, linked = _key_and_ending(member.name)[1], earlier.get(member.hard_link or "")
        if _holds_fields(member):
            data = linked if isinstance(linked, bytes) else _text_bytes(tar, member)
            if data is not None and len(data) <= _MAX_LINKED_TEXT_BYTES:
                earlier[member.name] = data
            return member.name, data
        if isinstance(linked, PlacedMember):
            return member.name, linked._replace(member=linked.member._replace(name=member.name))
        earlier[member.name] = place(member, ending)
        return member.name, earlier[member.name]

    for key, group in groupby(members(), lambda member: _key_and_ending(member.name)[0]):
        files = list(map(read, group))
        parts = {key: files} if first_dot else _by_dotted_names(key, files)
        yield from starmap(_sample_of, parts.items())
    yield strays


def _holds_fields(member: Member) -> bool:
    kind = member.name.rpartition(".")[2].lower()
    return kind in _TEXT_ENDINGS or (kind == "npy" and member.size <= _MAX_ARRAY_BYTES)


def _by_dotted_names(key: str, files: _Files) -> dict[str, _Files]:
    """cat.3.png and cat.3.cls are a sample named cat.3, but 3.mask.png belongs with 3.cls."""
    stems: dict[str, _Files] = defaultdict(list)
    for file in files:
        stems[file[0].rpartition(".")[0]].append(file)
    are_views = len(stems) > 1 and any(_VIEW.fullmatch(stem[len(key) :]) for stem in stems)
    has_own_label = any(
        stem != key and len({isinstance(contents, PlacedMember) for _, contents in own}) > 1
        for stem, own in stems.items()
    )
    return stems if has_own_label and not are_views else {key: files}


def _sample_of(key: str, files: _Files) -> _Sample:
    sample = _Sample(key)
    for name, contents in files:
        ending = name[len(key) + 1 :].lower()
        if isinstance(contents, PlacedMember):
            if ending in sample.images:
                sample.ignored.append((name, "replaced"))
            sample.images[ending] = contents
        else:
            _add_fields(sample, ending, contents)
            sample.arrays += [(ending, name)] if ending.endswith("npy") else []
    return sample


def _key_and_ending(name: str) -> tuple[str, str]:
    dot = name.index(".", name.rfind("/") + 1)
    return name[:dot], name[dot + 1 :].lower()


def _text_bytes(tar: TarStream, member: Member) -> bytes | None:
    is_link = member.hard_link or member.symbolic_link
    if is_link or member.is_sparse or member.size > _MAX_TEXT_BYTES:
        return None
    return b"".join(tar.chunks(member.size))


def _add_fields(sample: _Sample, ending: str, data: bytes | None) -> None:
    """A JSON object's keys are fields. Any other file is one, named by its ending."""
    if data is None:
        sample.fault = "unsupported", f"Its .{ending} file is a link, or is over 16 MB."
        return
    kind = ending.rpartition(".")[2]
    try:
        value = _decoded(kind, data)
        inner = flattened(value) if isinstance(value, dict) else None
    except Exception as error:  # NumPy raises half a dozen kinds for a damaged header.
        sample.fault = "corrupt", f"Its .{ending} file can't be read: {error}."
        return
    if inner is not None:
        sample.fields = inner | sample.fields
        return
    if kind in _NUMBER_ENDINGS and (whole := re.fullmatch(r"(-?[0-9]{1,18})(\.0+)?", str(value))):
        value = int(whole[1])
    sample.fields[ending] = value


def _decoded(kind: str, data: bytes) -> Any:
    if kind == "npy":
        array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
        if math.prod(filter(None, array.shape)) > len(data):  # Empty items cost no bytes.
            raise ValueError(f"its shape is {array.shape}")
        return array.astype(str) if array.dtype.kind == "S" else array
    if kind in ("json", "jsn") or (kind in ("label", "labels") and data.startswith(b"[")):
        return json.loads(data)
    return data.decode("utf-8-sig").strip()
