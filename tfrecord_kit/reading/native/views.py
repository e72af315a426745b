"""Makes each image's views from one decoding of it.

All boxes are drawn first. The image is then decoded at the smallest scale that is enough for every
one of them, and only in part if they cover little. A few images are held at a time, and one
compiled call for each `View` cuts and augments all its pictures of them.
"""

import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecord_kit.augment.draws import draws_at, key_for
from tfrecord_kit.augment.native.canvas import Canvas
from tfrecord_kit.augment.plan import Step, is_per_example
from tfrecord_kit.augment.steps.base import ExampleStep
from tfrecord_kit.common.arrays import Bytes, Integers
from tfrecord_kit.common.threads import ByteBudget
from tfrecord_kit.images.geometry import JPEG_SCALES
from tfrecord_kit.images.jpeg.workspace import LANES
from tfrecord_kit.images.programs import Program, no_outputs, run
from tfrecord_kit.images.resampling import RESAMPLER
from tfrecord_kit.reading.cropping import Cropping
from tfrecord_kit.reading.fields import Batch
from tfrecord_kit.reading.native.decoding import (
    JPEG,
    OTHER_JPEG,
    Fault,
    NativeDecoder,
    StoredImages,
)
from tfrecord_kit.reading.native.kernels.pixels import conversion, gains_and_offsets
from tfrecord_kit.reading.native.kernels.views import SPARE_BYTES, cut_views
from tfrecord_kit.reading.native.own_steps import ExampleRows, run_on_images
from tfrecord_kit.reading.plans import ReadPlan
from tfrecord_kit.reading.views import View

# A thread decodes this much at once, or enough for the decoder's lanes, within the larger bound.
_USUAL_BYTES, _MOST_BYTES = 3_000_000, 48_000_000
_DECODED = ByteBudget(800_000_000)  # Shared by every reader in the process.
os.register_at_fork(after_in_child=_DECODED.reset)


class _Drawn(NamedTuple):
    """One `View`'s random choices for a group of examples."""

    boxes: NDArray[np.float64]  # [N, count, 4]
    indices: Integers  # [N, count], each view's own.
    programs: list[Program]  # Before each of the user's own steps, and after the last.


class PreparedViews(NamedTuple):
    """A group of examples, with all that is drawn for their views."""

    stored: StoredImages  # Each job's box is the part to decode.
    drawn: list[_Drawn]  # With boxes in that part's pixels.


class ViewMaker:
    """Makes the views that a plan asks for."""

    def __init__(self, plan: ReadPlan, *, in_bulk: bool) -> None:
        image = plan.stored.schema.image
        self._channels = image.channels
        self._cutters = [_Cutter(plan, *item) for item in (plan.options.views or {}).items()]
        size = image.size or (1, 1)
        whole = Cropping(stored_size=image.size, size=size)
        self._decoder = NativeDecoder(plan.stored.schema, whole, in_bulk=in_bulk)

    def prepare(
        self, data: Bytes, spans: Integers, *, indices: Integers, fault: Fault
    ) -> PreparedViews:
        stored = self._decoder.open(data, spans, indices=indices, fault=fault)
        jobs, kinds, sizes = stored.jobs, stored.kinds, stored.sizes
        crops = [cutter.crops(sizes, indices) for cutter in self._cutters]
        places = np.hstack([places for _, places, _ in crops]).min(axis=1)
        scales = np.where((kinds == JPEG) | (kinds == OTHER_JPEG), np.take(JPEG_SCALES, places), 1)
        boxes = [own / scales[:, None, None] for own, _, _ in crops]
        wholes = -(-sizes // scales[:, None])
        reaches = np.hstack([c.reaches(own) for c, own in zip(self._cutters, boxes, strict=True)])
        begins = np.maximum(reaches[..., :2].min(axis=1), 0)
        sides = np.minimum(reaches[..., 2:].max(axis=1), wholes) - begins
        # Taking out a part costs a pass, which only a small one of a JPEG repays.
        is_whole = (kinds != JPEG) | (2 * sides.prod(axis=1) > wholes.prod(axis=1))
        begins[is_whole], sides[is_whole] = 0, wholes[is_whole]
        jobs["scale"], jobs["box"] = scales, np.hstack([begins, sides])
        drawn = []
        for cutter, own, (_, _, own_indices) in zip(self._cutters, boxes, crops, strict=True):
            own[..., :2] -= begins[:, None]
            drawn.append(_Drawn(own, own_indices, cutter.programs(own_indices.reshape(-1))))
        return PreparedViews(stored, drawn)

    def fill(
        self, prepared: PreparedViews, span: range, batch: Batch, is_stopped: Callable[[], bool]
    ) -> None:
        """Fills the rows of `batch` with the views of a span of the group."""
        jobs, first = prepared.stored.jobs, span.start
        while first < span.stop and not is_stopped():
            sizes = jobs["box"][first : span.stop, 2:].astype(np.int64)
            shape = _frames_for(sizes, self._channels)
            count, num_bytes, row = shape[0], math.prod(shape), first - span.start
            jobs["margins"][first : first + count] = shape[1:3] - sizes[:count]
            with _DECODED.holding(num_bytes):
                frames = np.empty(num_bytes + SPARE_BYTES, np.uint8)[:num_bytes].reshape(shape)
                self._decoder.decode(prepared.stored, first, frames)
                for cutter, drawn in zip(self._cutters, prepared.drawn, strict=True):
                    target = batch[cutter.name][row : row + count]
                    cutter.cut(frames, sizes[:count], drawn, first, target)
                del frames
            first += count


def _frames_for(sizes: Integers, channels: int) -> tuple[int, ...]:
    """The shape of an array for the first few of these images, each in a frame that fits all."""
    frames, counts = np.maximum.accumulate(sizes), np.arange(1, len(sizes) + 1)
    limits = np.where(counts > LANES, _USUAL_BYTES, _MOST_BYTES)
    count = max(int((counts * frames.prod(axis=1) * channels <= limits).sum()), 1)
    return count, *frames[count - 1].tolist(), channels


class _Cutter:
    """One `View`. Its draws follow from its name, so another view doesn't change them."""

    def __init__(self, plan: ReadPlan, name: str, view: View) -> None:
        self.name, self._count, augment = name, view.count, view.plan
        self._shape = (*view.size, plan.stored.schema.image.channels)
        seed = key_for(plan.seed, f"view {name}")
        self._cropping = Cropping(
            stored_size=None,
            size=view.size,
            crop_fraction=plan.cropping.crop_fraction,
            random_crop=augment.crop,
            seed=seed,
        )
        self._steps = [(s, key_for(seed, f"augment {n}")) for n, s in enumerate(augment.steps)]
        self._own_steps = [(step, key) for step, key in self._steps if not is_per_example(step)]
        self._is_bicubic = plan.options.interpolation == "bicubic"
        self._conversion = conversion(plan.dtype)
        self._gains_and_offsets = gains_and_offsets(plan.normalization)

    def crops(self, sizes: Integers, indices: Integers) -> tuple[Any, Integers, Integers]:
        """Each view's box, its place in JPEG_SCALES and its index, as [N, count, ...]."""
        own = indices[:, None] * self._count + np.arange(self._count)
        sizes = sizes.repeat(self._count, axis=0).astype(np.int32)
        crops = self._cropping.crops(np, sizes, own.reshape(-1))
        return crops.boxes.reshape(*own.shape, 4), crops.scales.reshape(own.shape), own

    def reaches(self, boxes: NDArray[np.float64]) -> Integers:
        """(top, left, bottom, right) of the pixels that the filter reads for each box."""
        corners, sides = boxes[..., :2], boxes[..., 2:]
        margins = np.maximum(sides / self._shape[:2], 1) * (1 + self._is_bicubic) + 1
        edges = np.concatenate([corners - margins, corners + sides + margins + 1], axis=-1)
        return edges.astype(np.int64)

    def programs(self, indices: Integers) -> list[Program]:
        canvases = [Canvas((len(indices), *self._shape))]
        for step, key in self._steps:
            if is_per_example(step):
                step.on_canvas(canvases[-1], draws_at(np, key, indices, step.num_draws))
            else:
                canvases.append(Canvas((len(indices), *self._shape)))
        if self._conversion:
            canvases[-1].add(self._conversion, canvases[-1].every_row, *self._gains_and_offsets)
        return [canvas.program() for canvas in canvases]

    def cut(
        self, frames: Bytes, sizes: Integers, drawn: _Drawn, first: int, target: NDArray[Any]
    ) -> None:
        """Fills `target` with the views of the group's examples from `first` on."""
        rows, views = slice(first, first + len(sizes)), target.reshape(-1, *self._shape)
        programs = [p.cut(first * self._count, rows.stop * self._count) for p in drawn.programs]
        images, outputs = views, no_outputs(len(views))
        if views.dtype != np.uint8:
            is_one_pass = self._conversion and not self._own_steps
            images = np.empty((1 if is_one_pass else len(views), *self._shape), np.uint8)
            outputs = views.reshape(len(views), -1).view(np.uint8)
        state, boxes = np.empty(1, RESAMPLER), drawn.boxes[rows]
        cut_views(state, frames, sizes, boxes, self._is_bicubic, images, programs[0], outputs)
        for (step, key), program in zip(self._own_steps, programs[1:], strict=True):
            self._run_own(step, key, images, drawn.indices[rows])
            run(program, images, outputs)
        if images is not views and not self._conversion:
            gains, offsets = self._gains_and_offsets.reshape(2, 3)[:, : self._shape[2]]
            views[:] = (images * gains + offsets).astype(np.float32)

    def _run_own(self, step: Step, key: int, images: Bytes, indices: Integers) -> None:
        if isinstance(step, ExampleStep):
            ExampleRows({"image": images}).run(step, key, indices.reshape(-1))
            return
        # An example's views together, since the chunks depend on the number of threads.
        for own, index in zip(np.split(images, len(indices)), indices[:, 0], strict=True):
            run_on_images(step, own, np.array([key, index]))
