"""The reader's settings, checked before anything is built."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, get_args

import numpy as np

from tfrecord_kit.augment.plan import Augment
from tfrecord_kit.dataset.model import Splits
from tfrecord_kit.errors import OptionError
from tfrecord_kit.images.geometry import Interpolation

ImageSize = int | str | tuple[int, int]
Cache = Literal["encoded", "decoded"]
Engine = Literal["graph", "native"]
Normalize = Literal["imagenet"] | tuple[Any, Any] | None
Columns = str | Iterable[str] | None


def _make_whole(options: object, name: str, *, least: int = 1, optional: bool = False) -> None:
    value = getattr(options, name)
    if value is None and optional:
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise OptionError(f"{name} must be a whole number of {least} or more, not {value!r}.")
    object.__setattr__(options, name, int(value))  # NumPy's integers would overflow.


@dataclass(frozen=True, kw_only=True)
class Shuffle:
    """With the data and the seed, these three settings fix the order of the examples."""

    window_bytes: int = 256_000_000
    """How much each stream reads and permutes at a time."""
    block_bytes: int | None = None
    """How much is read in one run: by default the index's blocks on disk, and 64 MB on GCS."""
    streams: int | None = None
    """How many shares an epoch has: by default one for each input pipeline."""

    def __post_init__(self) -> None:
        _make_whole(self, "window_bytes")
        _make_whole(self, "block_bytes", optional=True)
        _make_whole(self, "streams", optional=True)


@dataclass(frozen=True, kw_only=True)
class Host:
    """One of `count` processes that each read their share of every batch."""

    index: int
    count: int

    def __post_init__(self) -> None:
        _make_whole(self, "count")
        _make_whole(self, "index", least=0)
        if self.index >= self.count:
            raise OptionError(f"{self}: hosts count from 0, so give an index below the count.")


@dataclass(frozen=True, kw_only=True)
class BatchOptions:
    split: Splits
    batch_size: int
    image_size: ImageSize | None = None
    crop_fraction: float = 1.0
    interpolation: Interpolation = "bilinear"
    dtype: Any = "uint8"
    normalize: Normalize = None
    cache: Cache | None = None
    input_context: Any = None
    host: Host | None = None
    with_ids: bool = False
    parallelism: int | None = None
    engine: Engine | None = None
    columns: Columns = ()
    watches_labels: bool = False  # Evaluation stops if only some of the examples have labels.

    def __post_init__(self) -> None:
        names = [self.columns] if isinstance(self.columns, str) else self.columns
        object.__setattr__(self, "columns", () if names is None else tuple(names))
        _make_whole(self, "batch_size")
        _make_whole(self, "parallelism", optional=True)
        if not 0 < self.crop_fraction <= 1:
            raise OptionError(
                f"crop_fraction must be over 0 and up to 1, not {self.crop_fraction}."
            )
        if self.interpolation not in get_args(Interpolation):
            raise OptionError(
                f'interpolation must be "bilinear" or "bicubic", not {self.interpolation!r}.'
            )
        if self.cache not in (None, "encoded", "decoded"):
            raise OptionError(f'cache must be "encoded", "decoded" or None, not {self.cache!r}.')
        if self.engine not in (None, "graph", "native"):
            raise OptionError(f'engine must be "graph", "native" or None, not {self.engine!r}.')
        if not isinstance(self.host, Host | None):
            raise OptionError(f"host must be a Host(index=, count=), not {self.host!r}.")


@dataclass(frozen=True, kw_only=True)
class TrainBatchOptions(BatchOptions):
    split: Splits = "train"
    augment: Augment | Sequence[Augment] | None = ()
    seed: int = 0
    start_step: int = 0
    shuffle: Shuffle = Shuffle()
    service: str | None = None
    balance: float | None = None
    goes_on: bool = False  # A new tf.data iterator goes on from the last, as one of arrays does.

    def __post_init__(self) -> None:
        super().__post_init__()
        _make_whole(self, "seed", least=-(2**63))
        _make_whole(self, "start_step", least=0)
        if not isinstance(self.shuffle, Shuffle):
            raise OptionError(f"shuffle must be a Shuffle, not {self.shuffle!r}.")
        if not (
            self.balance is None or (isinstance(self.balance, Real) and 0 <= self.balance <= 1)
        ):
            raise OptionError(
                f"balance must be a number from 0 (as stored) to 1 (even), not {self.balance!r}."
            )
        if self.service and (self.start_step or self.cache or self.shuffle.streams):
            raise OptionError(
                "service= can't go with start_step, cache or Shuffle(streams=): its workers take "
                "windows as they fall free, so there is no fixed order. Leave one of them out."
            )


def pixel_dtype(dtype: Any) -> np.dtype[Any]:
    """Takes a name, or NumPy's, JAX's, PyTorch's or TensorFlow's type."""
    given = getattr(dtype, "as_numpy_dtype", dtype)
    if type(given).__module__ == "torch":
        given = str(given).removeprefix("torch.")
    if isinstance(given, str) and given == "bfloat16":
        import ml_dtypes

        given = ml_dtypes.bfloat16
    try:
        # As in TensorFlow, a plain float has 32 bits.
        resolved = np.dtype(np.float32 if given is float or str(given) == "float" else given)
    except TypeError:
        resolved = np.dtype(object)
    is_float = "float" in resolved.name and resolved.itemsize <= 8
    if given is None or not (is_float or resolved == np.uint8):
        raise OptionError(f"dtype must be uint8 or a float type, not {dtype!r}.")
    return resolved
