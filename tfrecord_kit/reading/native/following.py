"""Takes boxes, masks and `transform` through the moves that the pixels make."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecord_kit.common.arrays import Integers
from tfrecord_kit.format.example import BadRecordError
from tfrecord_kit.format.features import Boxes, Mask
from tfrecord_kit.images.geometry import Matrices
from tfrecord_kit.images.mask_warps import warp_masks, warped_mask, ways_back
from tfrecord_kit.reading.fields import Batch, label_parts, named_as_parts
from tfrecord_kit.reading.native.decoding import StoredImages
from tfrecord_kit.reading.native.kernels.masks import fill_masks
from tfrecord_kit.reading.native.parser import RowParser
from tfrecord_kit.reading.plans import ReadPlan, TrainPlan


class StoredMasks(NamedTuple):
    """Masks that are still files, beside their images."""

    images: StoredImages
    parser: RowParser
    spans: Integers


class Follower:
    """`moves` are [B, K, 3, 3]: K matrices in turn, after each of which the frame cuts."""

    def __init__(self, plan: ReadPlan) -> None:
        self._plan, self._size, label = plan, plan.cropping.size, plan.spatial_label
        self._boxes = label if isinstance(label, Boxes) else None
        self._mask = label if isinstance(label, Mask) else None

    def parse(self, parser: RowParser, images: StoredImages) -> tuple[Batch, StoredMasks | None]:
        """Some examples' boxes in their images' pixels, or their masks."""
        if self._boxes:
            boxes = self._boxes.in_pixels(self._boxes.parse(parser), images.sizes)
            return named_as_parts(boxes), None
        if self._mask:
            spans = parser.spans(self._mask.key, optional=self._plan.labels_optional)
            return {}, StoredMasks(images, parser, spans)
        return {}, None

    def move(
        self, fields: Batch, moves: Matrices, stored: StoredMasks | None = None, first: int = 0
    ) -> None:
        """Changes the fields in place. Masks are made from any stored ones, from `first` on."""
        if not moves.size:
            return
        for matrices in moves.swapaxes(0, 1):
            if "transform" in fields:
                fields["transform"][:] = matrices @ fields["transform"]
            if self._boxes:
                _set_parts(fields, self._boxes.warp(label_parts(fields), matrices, self._size))
        if stored:
            self._fill_masks(fields["label"], moves, stored, first)
        elif self._mask:
            warp_masks(fields["label"], ways_back(moves))

    def finish(self, fields: Batch) -> None:
        """Makes the boxes what users get, once the last move is made."""
        if self._boxes:
            finished = self._boxes.finished(
                label_parts(fields),
                self._size,
                training=isinstance(self._plan, TrainPlan),
                box_format=self._plan.options.box_format,
            )
            _set_parts(fields, finished)

    def _fill_masks(
        self, masks: NDArray[Any], moves: Matrices, stored: StoredMasks, first: int
    ) -> None:
        mask, own, plan = self._mask, slice(first, first + len(masks)), self._plan
        assert mask
        data, spans, sizes = stored.parser.data, stored.spans[own], stored.images.sizes[own]
        others: Sequence[int] = range(len(masks))
        # The kernel checks no checksum, so it gets only files that were whole when recorded.
        is_plain = plan.stored.schema.image.all_whole and not mask.white_is_class
        if is_plain and masks.dtype == np.uint8 and not plan.label_maps:
            declined = fill_masks(data, spans, sizes, ways_back(moves), mask.width, masks)
            others = np.flatnonzero(declined).tolist()
        for n in others:
            file = bytes(data[slice(*spans[n].clip(0))])
            try:
                pixels = mask.decode(file, (*sizes[n],), stored.parser.label_map(first + n))
            except BadRecordError as error:
                raise stored.images.fault(first + n, str(error)) from None
            masks[n] = warped_mask(pixels, moves[n], self._size)


def _set_parts(fields: Batch, parts: Batch) -> None:
    for name, values in named_as_parts(parts).items():
        fields[name][:] = values
