"""The reader's settings, checked before anything is built."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar, get_args

import numpy as np

from tfrecord_kit.augment.plan import Augment
from tfrecord_kit.common.checks import check_choice, check_number, check_whole, wrong_option
from tfrecord_kit.dataset.model import Splits
from tfrecord_kit.errors import OptionError
from tfrecord_kit.images.box_geometry import BoxFormat
from tfrecord_kit.images.geometry import Fit, Interpolation
from tfrecord_kit.reading.normalization import Normalize
from tfrecord_kit.reading.views import View, checked_views

ImageSize = int | str | tuple[int, int]
Cache = Literal["encoded", "decoded"]
Engine = Literal["graph", "native"]

_P = ParamSpec("_P")
_Options = TypeVar("_Options")
_Self = TypeVar("_Self")
_Result = TypeVar("_Result")


@dataclass(frozen=True, kw_only=True)
class Shuffle:
    """The settings that, with the data and the seed, fix the order of the examples."""

    window_bytes: int = 256_000_000
    """How much each stream reads and permutes at a time."""
    block_bytes: int | None = None
    """How much is read in one run: by default the index's blocks on disk, and 64 MB in a bucket."""
    streams: int | None = None
    """How many shares an epoch has: by default one for each input pipeline."""

    def __post_init__(self) -> None:
        check_whole(self, "window_bytes", "block_bytes", "streams")


@dataclass(frozen=True, kw_only=True)
class Host:
    """One of `count` processes that each read their share of every batch."""

    index: int
    count: int

    def __post_init__(self) -> None:
        check_whole(self, "count")
        check_whole(self, "index", least=0)
        if self.index >= self.count:
            raise OptionError(f"{self}: hosts count from 0, so give an index below the count.")


@dataclass(frozen=True, kw_only=True)
class BatchOptions:
    """The arguments that training and evaluation share. docs/reading.md explains each."""

    split: Splits = field(kw_only=False)
    batch_size: int
    image_size: ImageSize | None = None
    fit: Fit | None = None
    interpolation: Interpolation = "bilinear"
    dtype: Any = "uint8"
    normalize: Normalize | None = None
    features: str | Iterable[str] | None = None
    views: Mapping[str, View] | None = None
    augment: Augment | Sequence[Augment] | None = ()
    columns: str | Iterable[str] | None = None
    with_ids: bool = False
    box_format: BoxFormat = "xyxy"
    max_boxes: int | None = None
    cache: Cache | None = None
    parallelism: int | None = None
    engine: Engine | None = None
    input_context: Any = None
    host: Host | None = None

    def __post_init__(self) -> None:
        for name in ("features", "columns"):
            if (names := getattr(self, name)) is not None:
                object.__setattr__(self, name, (names,) if isinstance(names, str) else (*names,))
        if self.views is not None:
            object.__setattr__(self, "views", checked_views(self.views))
            names = dict.fromkeys([*self.views, *(self.features or ())])
            object.__setattr__(self, "features", (*names,))
        if self.features == ():
            raise wrong_option("features", "a list of one or more names", [])
        check_whole(self, "batch_size", "parallelism", "max_boxes")
        check_choice(self, "fit", get_args(Fit))
        check_choice(self, "box_format", get_args(BoxFormat))
        check_choice(self, "interpolation", get_args(Interpolation))
        check_choice(self, "cache", get_args(Cache))
        check_choice(self, "engine", get_args(Engine))
        if not isinstance(self.host, Host | None):
            raise wrong_option("host", "a Host(index=, count=)", self.host)

    def asks_for(self, feature: Literal["image", "label"]) -> bool:
        return self.features is None or feature in self.features


@dataclass(frozen=True, kw_only=True)
class EvalBatchOptions(BatchOptions):
    """The arguments of `eval_batches` and `eval_arrays`."""

    split: Splits = field(default="validation", kw_only=False)
    crop_fraction: float = 1.0
    pad: bool | None = None
    service: None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number(self, "crop_fraction", "over 0 and up to 1", lambda share: 0 < share <= 1)
        if not isinstance(self.pad, bool | None):
            raise wrong_option("pad", "True, False or None", self.pad)
        if self.service is not None:
            raise OptionError(
                "Evaluation can't use service=: a worker that is lost takes its examples with it, "
                "and the hosts would get different numbers of batches. Leave it out."
            )


@dataclass(frozen=True, kw_only=True)
class TrainBatchOptions(BatchOptions):
    """The arguments of `train_batches` and `train_arrays`."""

    split: Splits = field(default="train", kw_only=False)
    seed: int = 0
    start_step: int = 0
    shuffle: Shuffle = Shuffle()
    balance: float | None = None
    service: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole(self, "seed", least=-(2**63))
        check_whole(self, "start_step", least=0)
        check_number(self, "balance", "from 0 (as stored) to 1 (even)", lambda b: 0 <= b <= 1)
        if not isinstance(self.shuffle, Shuffle):
            raise wrong_option("shuffle", "a Shuffle", self.shuffle)
        if self.service and (self.start_step or self.cache or self.shuffle.streams):
            raise OptionError(
                "service= can't go with start_step, cache or Shuffle(streams=): its workers take "
                "windows as they fall free, so there is no fixed order. Leave one of them out."
            )


def takes(
    options: Callable[_P, _Options], *, without: Sequence[str]
) -> Callable[[Callable[[_Self, _Options], _Result]], Callable[Concatenate[_Self, _P], _Result]]:
    """A decorator that makes the fields of `options` a method's arguments, in `help()` too."""
    fields = [p for p in inspect.signature(options).parameters.values() if p.name not in without]
    names = {field.name for field in fields}

    def decorate(method: Callable[[_Self, _Options], _Result]) -> Any:
        @wraps(method)
        def with_keywords(self: _Self, /, *args: _P.args, **kwargs: _P.kwargs) -> _Result:
            try:
                for name in sorted(kwargs.keys() - names):
                    raise TypeError(f"got an unexpected keyword argument {name!r}")
                signature.bind(self, *args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{method.__qualname__}() {error}") from None
            return method(self, options(*args, **kwargs))

        own = inspect.signature(method)
        signature = own.replace(parameters=[own.parameters["self"], *fields])
        vars(with_keywords)["__signature__"] = signature
        return with_keywords

    return decorate


def pixel_dtype(dtype: Any) -> np.dtype[Any]:
    """The NumPy type for a name, or for NumPy's, JAX's, PyTorch's or TensorFlow's type."""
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
