"""The first step: makes each `SourceImage` a row, with its split and its place in the order."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from pipelines.job.context import Job
from pipelines.labels.class_names import escape_stray_bytes
from pipelines.labels.kinds import LABEL_KINDS
from pipelines.labels.splits import is_fold
from pipelines.options import ShardOptions
from pipelines.planning.column_types import values_of
from pipelines.planning.groups import GroupSplits, group_key
from pipelines.planning.labelling import label_of
from pipelines.planning.mask_survey import with_mask_values
from pipelines.planning.rows import (
    HASH_BITS,
    Row,
    of_type,
    partition_of,
    partition_of_group,
    seeded_hash,
)
from pipelines.source_image import (
    BROKEN_LINK,
    MISSING,
    ImagePage,
    SourceBoxes,
    SourceImage,
    SourceMask,
    num_files,
    photo_of,
    read_file,
)
from tfrecord_kit.errors import OptionError, option
from tfrecord_kit.format.split_names import usual_split
from tfrecord_kit.storage import absolute, map_requests, storage_for


class SourceWarnings(NamedTuple):
    texts: set[str]


def partition_rows(
    listed: list[SourceImage | ImagePage], *, job: Job
) -> Iterator[tuple[int, bytes | GroupSplits | SourceWarnings]]:
    """Yields, by partition: packs of rows, where the groups went, and what the source warns of."""
    options, partitions = job.options, defaultdict(list)
    groups: dict[int, dict[tuple[str, str], str]] = defaultdict(dict)
    pages = of_type(ImagePage, listed)
    images = [each for each in listed if not isinstance(each, ImagePage)]
    for page in pages:
        for row in _rows_of(page, options):
            partitions[partition_of(row.order)].append(row)
    if LABEL_KINDS[options.task].has_masks:
        images = list(with_mask_values(images, job))
    for image in _with_sizes(images, are_files=job.encoder.loader.load is read_file):
        row = _row_of(image, options)
        partitions[row.partition].append(row)
        if row.group and not (row.ignored or row.rejected):
            groups[partition_of_group(row.group)][row.group, row.split] = row.id
    job.monitor.count_listed(sum(map(num_files, pages)) + len(images))
    yield from ((partition, job.packs.pack(rows)) for partition, rows in partitions.items())
    yield from ((partition, GroupSplits(members)) for partition, members in groups.items())
    images += [page.first for page in pages]
    warnings = {text for image in images for text in image.warnings}
    if (options.folds or options.val_fraction) and any(map(is_fold, {i.split for i in images})):
        warnings.add(
            f"The source has folds of its own, which stay as they are: {option('folds')} and "
            f"{option('val_fraction')} divide only train and validation."
        )
    if warnings:
        yield 0, SourceWarnings(warnings)


def _row_of(image: SourceImage, options: ShardOptions) -> Row:
    id = escape_stray_bytes(image.id)
    label, targets = label_of(image, options.task)
    group = None if image.group is None else group_key(image.group)
    split, draw, group = ("", None, group) if image.ignored else _placed(image, id, group, options)
    return Row(
        id=id,
        path=image.path,
        size=image.size or 0,
        version=image.version,
        offset=image.offset,
        label=label,
        targets=targets,
        columns=values_of(image),
        order=seeded_hash("order", options.seed, id),
        split=split,
        draw=draw,
        group=group,
        rejected=image.rejected,
        ignored=image.ignored,
        annotation=image.label if isinstance(image.label, SourceBoxes | SourceMask) else None,
    )


def _rows_of(page: ImagePage, options: ShardOptions) -> Iterator[Row]:
    like, seed = _row_of(page.first, options), options.seed
    split, draw, group = like.split, like.draw, like.group
    for id, entry in zip(map(escape_stray_bytes, page.ids), page.entries, strict=True):
        if draw is not None:
            split, draw, group = _placed(page.first, id, None, options)
        yield structs.replace(
            like,
            id=id,
            path=entry.path,
            size=entry.size,
            version=entry.version,
            order=seeded_hash("order", seed, id),
            split=split,
            draw=draw,
            group=group,
        )


def _placed(
    image: SourceImage, id: str, group: str | None, options: ShardOptions
) -> tuple[str, int | None, str | None]:
    """The split, the draw and the group. Where we draw, the copies of a photo are a group."""
    drawn_with = group or ((photo := photo_of(id)) and group_key(photo))
    split, draw = split_of(image, drawn_with or id, options)
    return split, draw, group if draw is None else drawn_with or None


def split_of(image: SourceImage, key: str, options: ShardOptions) -> tuple[str, int | None]:
    """The split, and the hash of `key` that draws it. With --stratify, a later step draws."""
    split = (usual_split(image.split) or image.split) if image.split else "train"
    if not (options.folds or options.val_fraction) or split not in ("train", "validation"):
        return split, None
    if split == "validation" and options.val_fraction:
        redraw = (
            f"Leave out {option('val_fraction')}, or use {option('folds')} to divide train and "
            "validation anew. "
        )
        raise OptionError(
            f"{image.path}: the source has a validation split already. "
            + ("" if options.update else redraw)  # An update can't change those options.
            + f"If a table's column gives that, {option('split_column', '')} leaves it unused."
        )
    draw = seeded_hash("split", options.seed, key)
    if options.stratify:
        return "train", draw
    if options.folds:
        return f"fold{draw * options.folds >> HASH_BITS}", draw
    return "validation" if draw < options.val_fraction * 2**HASH_BITS else "train", draw


def _with_sizes(images: list[SourceImage], *, are_files: bool) -> Iterator[SourceImage]:
    unsized = []
    for image in images:
        if not isinstance(image, SourceImage):
            raise OptionError(f"WriteImageShards takes SourceImage elements, not {image!r:.80}.")
        unknown = image.size is None or (are_files and not image.version)
        if unknown and not (image.ignored or image.rejected):
            unsized.append(image)
        else:
            yield image
    if unsized:
        yield from map_requests(_looked_up, unsized, near=absolute(unsized[0].path))


def _looked_up(image: SourceImage) -> SourceImage:
    path = absolute(image.path)
    entry = storage_for(path).stat(path)
    if entry is None or entry.is_dir:
        return replace(image, rejected=MISSING)
    if entry.is_broken_link:
        return replace(image, rejected=BROKEN_LINK)
    return replace(image, path=path, size=entry.size, version=entry.version)
