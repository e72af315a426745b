"""Calls users' own steps, and checks what they give back."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrecord_kit.augment.plan import title_of
from tfrecord_kit.augment.steps.base import ExampleStep, PythonStep
from tfrecord_kit.common.arrays import Bytes, Integers
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.format.features import Boxes
from tfrecord_kit.reading.extras import RESERVED_NAMES, Added
from tfrecord_kit.reading.fields import Batch, Field, label_parts
from tfrecord_kit.reading.plans import ReadPlan, TrainPlan

_as_text = np.frompyfunc(lambda data: data.decode(errors="surrogateescape"), 1, 1)
_as_bytes = np.frompyfunc(
    lambda text: text.encode(errors="surrogateescape") if isinstance(text, str) else text, 1, 1
)


def run_on_images(step: Any, images: Bytes, seed: Integers) -> None:
    """Runs a `NumpyStep`, or a bare function, in place."""
    result = (step.function if isinstance(step, PythonStep) else step)(images, seed)
    if not isinstance(result, np.ndarray) or (result.dtype, result.shape) != ("u1", images.shape):
        given = f"{result.dtype} {result.shape}" if isinstance(result, np.ndarray) else type(result)
        raise OptionError(
            f"The augmentation {title_of(step)} must return a uint8 NumPy array of shape "
            f"{images.shape}, not {given}."
        )
    if result is not images:
        images[:] = result


class ExampleRows:
    """A batch's rows as the dicts that an `ExampleStep` gets, with the names of `examples()`.

    `objects` are the arrays that have a padded entry for each box. A dict has no padding.
    """

    def __init__(self, arrays: Batch, objects: Batch | None = None) -> None:
        self._arrays, self._objects = arrays, objects or {}

    @classmethod
    def of(cls, plan: ReadPlan, batch: Batch) -> "ExampleRows":
        label, parts = plan.spatial_label, label_parts(batch)
        hidden = "weight", *["image"] * (not plan.has_images)
        arrays = {n: v for n, v in batch.items() if n not in hidden and not n.startswith("label/")}
        if not isinstance(label, Boxes):
            return cls({"mask" if label and n == "label" else n: v for n, v in arrays.items()})
        # What training would leave out goes now, since the step may reorder the boxes.
        kept = label.finished(parts, plan.cropping.size, training=isinstance(plan, TrainPlan))
        parts["crowd"][:], parts["visible"][:] = False, 1
        for name, values in kept.items():
            parts[name][:] = values
        return cls(arrays, {name: parts[name] for name in kept})

    def get(self, row: int) -> Batch:
        example = {name: values[row, ...] for name, values in self._arrays.items()}
        if self._objects:
            is_box = self._objects["labels"][row] >= 0
            example |= {name: values[row, is_box] for name, values in self._objects.items()}
        return example

    def run(self, step: ExampleStep, key: int, indices: Integers, added: Added = ()) -> None:
        """Runs the step on each row, in place. `added` is what it and the later steps add."""
        unset, own = set[str]().union(*added), added[0].keys() if added else set()
        for row, index in enumerate(indices.tolist()):
            example = {name: value for name, value in self.get(row).items() if name not in unset}
            result = _result_of(step, example, np.array([key, index]))
            for name in (result.keys() - example.keys()) ^ own:
                rule = "must add the same features to each" if added else "can add none in a View"
                raise OptionError(f"{step} adds {name!r} to some examples, but it {rule}.")
            if self._objects:
                self._put_objects(step, row, example | result)
            for name, value in result.items():
                if name not in self._objects:
                    _put(step, name, value, self._arrays[name][row, ...])

    def _put_objects(self, step: ExampleStep, row: int, example: Batch) -> None:
        counts = {name: len(np.atleast_1d(example[name])) for name in self._objects}
        count, room = counts["boxes"], self._objects["boxes"].shape[1]
        if len({*counts.values()}) > 1:
            raise OptionError(f"{step} gave arrays of the lengths {counts}. Keep them in step.")
        if count > room:
            raise OptionError(f"{step} gave {count} boxes, with room for {room}. Raise max_boxes=.")
        for name, values in self._objects.items():
            values[row, count:] = values.dtype != bool and Boxes.padding
            if count:
                _put(step, name, example[name], values[row, :count])


def fields_added(plan: ReadPlan, batches: Iterator[Batch]) -> Added:
    """Finds what the plan's `ExampleStep`s add, by running them on the batches' first example."""
    if (batch := next(batches, None)) is None:
        raise DataError(f"{plan.stored.root}: split {plan.options.split!r} has no examples.")
    example, added = ExampleRows.of(plan, batch).get(0), []
    for step in plan.augment.example_steps:
        result = _result_of(step, example, np.zeros(2, np.int64))
        for name in (result.keys() - example.keys()) & RESERVED_NAMES:
            raise OptionError(f"{step} adds {name!r}, a name of the reader's. Use another.")
        added.append({n: _field_of(value) for n, value in result.items() if n not in example})
        example |= result
    return added


def _field_of(value: NDArray[Any]) -> Field:
    return Field(value.shape, value.dtype, b"" if value.dtype == object else 0)


def _result_of(step: ExampleStep, example: Batch, seed: Integers) -> Batch:
    """Text is str to the function, and bytes in a batch. A single number is a NumPy scalar."""
    given = {name: _as_text(v) if v.dtype == object else v[()] for name, v in example.items()}
    result = step.function(given, seed)
    if not isinstance(result, Mapping):
        raise OptionError(f"{step} must return the example's dict, not {type(result).__name__}.")
    return {name: _as_array(step, name, value) for name, value in result.items()}


def _as_array(step: ExampleStep, name: str, value: Any) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except ValueError:  # Lists of several lengths.
        array = np.array(None)
    if array.dtype.kind in "SUO":
        if all(isinstance(text, str | bytes) for text in array.ravel().tolist()):
            return np.asarray(_as_bytes(np.asarray(value, object)), object)
        raise OptionError(f"{step} gave {name!r} as {value!r:.60}. Give numbers, or text.")
    is_plain_float = array.dtype == np.float64 and not hasattr(value, "dtype")
    return array.astype(np.float32) if is_plain_float else array


def _put(step: ExampleStep, name: str, value: NDArray[Any], slot: NDArray[Any]) -> None:
    """Refuses a value that the batch's array would change. Floats may be rounded."""
    is_alike = value.shape == slot.shape and (value.dtype == object) == (slot.dtype == object)
    # Pixels from 0 to 1 could pass for whole numbers.
    if is_alike and (name != "image" or value.dtype == slot.dtype):
        with np.errstate(invalid="ignore"):
            slot[...] = value
        if value.dtype == slot.dtype or slot.dtype.kind in "fV" or (slot == value).all():
            return
    given, wanted = (f"{'text' if a.dtype == object else a.dtype} {a.shape}" for a in (value, slot))
    fix = "Pad or cut it to one shape and type, and give a new kind of value a new name."
    if name == "image":
        fix = "Leave the size and the type to the reader's image_size=, dtype= and normalize=."
    raise OptionError(f"{step} gave {name!r} as {given}, where a batch holds {wanted}. {fix}")
