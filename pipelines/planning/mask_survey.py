"""Reads each mask as it is listed, since the plan needs the values that they hold."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from pipelines.annotations.mask_forms import read_mask, values_in
from pipelines.job.context import Job
from pipelines.source_image import MISSING, SourceImage, SourceMask, checksum_in
from tfrecord_kit.common.threads import batched, ordered_map
from tfrecord_kit.format.origins import source_hash
from tfrecord_kit.images import RejectedImage
from tfrecord_kit.storage import absolute, storage_for

BAD_MASK = "bad_mask"
_MASKS_PER_TASK = 32
_UNREAD = "A dry run unpacks no masks, so it doesn't know their classes, and counts no label."


def with_mask_values(images: list[SourceImage], job: Job) -> Iterator[SourceImage]:
    def surveyed(image: SourceImage) -> SourceImage:
        job.monitor.check_running()
        mask = image.label
        if not isinstance(mask, SourceMask) or mask.painted or image.rejected or image.ignored:
            return image
        try:
            mask = _looked_up(mask)
            file = job.encoder.load(mask.as_image(image.id))
            if job.options.dry_run and _is_stand_in(file, mask):
                return replace(image, label=None, warnings=(*image.warnings, _UNREAD))
            values = values_in(read_mask(file, image.id), image.id)
        except RejectedImage as error:
            return replace(image, rejected=(BAD_MASK, f"Its mask can't be read. {error}"))
        return replace(image, label=mask._replace(values=values, checksum=source_hash(file)))

    requests = storage_for(absolute(images[0].path)).parallel_requests
    # On a disk, handing each mask to a thread would cost more than reading a small one.
    chunks = batched(images, 1 if requests > 1 else _MASKS_PER_TASK)
    threads = job.threads() + requests - 1
    done = ordered_map(lambda chunk: [*map(surveyed, chunk)], chunks, threads=threads)
    return chain.from_iterable(done)


def _looked_up(mask: SourceMask) -> SourceMask:
    if mask.size is not None:
        return mask
    path = absolute(mask.path)
    if (entry := storage_for(path).stat(path)) is None:
        raise RejectedImage(MISSING[0], f"There is no file {path}.")  # type: ignore[arg-type]
    return mask._replace(path=path, size=entry.size, version=entry.version)


def _is_stand_in(file: Any, mask: SourceMask) -> bool:
    """A dry run unpacks nothing."""
    return checksum_in(mask.version) not in (None, source_hash(file))
