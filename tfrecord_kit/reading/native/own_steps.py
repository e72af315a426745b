"""Calls users' own steps, and checks what they give back."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrecord_kit.augment.plan import title_of
from tfrecord_kit.augment.steps.base import ExampleStep, PythonStep
from tfrecord_kit.common.arrays import Bytes, Integers
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.reading.extras import RESERVED_NAMES, Added
from tfrecord_kit.reading.fields import Batch, Field
from tfrecord_kit.reading.plans import ReadPlan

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


def run_on_examples(
    step: ExampleStep, batch: Batch, key: int, indices: Integers, added: Added
) -> None:
    """Runs the step on each row, in place. `added` is what it and the later steps add."""
    unset = {"weight"}.union(*added)
    seen = {name: values for name, values in batch.items() if name not in unset}
    own = added[0].keys() if added else set()
    for row, index in enumerate(indices.tolist()):
        example = {name: values[row, ...] for name, values in seen.items()}
        result = _result_of(step, example, np.array([key, index]))
        for name in (result.keys() - seen.keys()) ^ own:
            rule = "must add the same features to each" if added else "in a View can add none"
            raise OptionError(f"{step} adds {name!r} to some examples, but it {rule}.")
        for name, value in result.items():
            _check_fits(step, name, value, batch[name][row, ...])
            batch[name][row, ...] = value


def fields_added(steps: Iterable[ExampleStep], plan: ReadPlan, batches: Iterator[Batch]) -> Added:
    """Finds what the steps add, by running them on the first example of the plan's batches."""
    if (batch := next(batches, None)) is None:
        raise DataError(f"{plan.stored.root}: split {plan.options.split!r} has no examples.")
    example = {name: batch[name][0, ...].copy() for name in plan.layout.names if name != "weight"}
    added = []
    for step in steps:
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


def _check_fits(step: ExampleStep, name: str, value: NDArray[Any], slot: NDArray[Any]) -> None:
    """Refuses a value that the batch's array would change. Floats may be rounded."""
    if value.shape == slot.shape and (value.dtype == object) == (slot.dtype == object):
        are_whole = value.dtype.kind in "biu" and slot.dtype.kind in "biu"
        if value.dtype == slot.dtype or slot.dtype.kind == "f":
            return
        if are_whole and (value.astype(slot.dtype) == value).all():
            return
    given, wanted = (f"{'text' if a.dtype == object else a.dtype} {a.shape}" for a in (value, slot))
    fix = "Pad or cut it to one shape and type, and give a new kind of value a new name."
    if name == "image":
        fix = "Leave the size and the type to the reader's image_size=, dtype= and normalize=."
    raise OptionError(f"{step} gave {name!r} as {given}, where a batch holds {wanted}. {fix}")
