"""The options of a sharding job."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pipelines.labels.class_names import clean_class_name
from pipelines.labels.kinds import LABEL_KINDS
from tfrecord_kit.common.checks import check_choice, check_number, check_whole, wrong_option
from tfrecord_kit.common.text import parse_bytes, parse_image_size
from tfrecord_kit.errors import OptionError, option
from tfrecord_kit.format.features import TASKS, Task
from tfrecord_kit.images import ImageOptions
from tfrecord_kit.images.geometry import Fit

_DEFAULT_REJECT_SHARE = 0.05
_DEFAULT_REJECT_COUNT = 10
_MAX_FOLDS = 1000


@dataclass(frozen=True, kw_only=True)
class ShardOptions:
    """Each field is the `tfrk shard` flag of that name, which `--help` describes."""

    val_fraction: float = 0.0
    folds: int | None = None
    stratify: bool = False
    keep_duplicates: bool = False
    task: Task | None = None  # None is classification, unless the labels can't be classes.
    uncertain: Literal["absent", "present"] | None = None  # What a tag of -1 beside 0 means.
    resize: int | str | tuple[int, int] | None = None
    fit: Fit | None = None  # None is "pad" with boxes or masks, and else "crop".
    short_side: int | None = None
    encoding: Literal["jpeg", "png", "raw"] | None = None
    quality: int | None = None
    stretch: bool = False
    value_range: str | tuple[float, float] | None = None  # Black and white, in deep images.
    keep_metadata: bool = False
    shard_size: int | str = "100MB"
    min_shards: int = 1
    seed: int = 0
    name: str | None = None
    classes: Sequence[str] | None = None  # The class names, in the order of their labels.
    # No flag: the class that each id of a source of boxes stands for. The manifest keeps them.
    source_ids: Mapping[Any, str] | None = field(default=None, hash=False)
    before_exif: bool = False
    max_rejects: int | float | None = None  # An int counts files; a float is a share of them.
    workers: int | None = None
    update: bool = False
    allow_removals: bool = False
    overwrite: bool = False
    dry_run: bool = False

    def __post_init__(self) -> None:
        check_number(self, "val_fraction", "at least 0 and below 1", lambda share: 0 <= share < 1)
        check_whole(self, "folds", least=2, most=_MAX_FOLDS)
        check_whole(self, "min_shards", "workers", least=1)
        check_whole(self, "seed", least=1 - 2**63, most=2**63 - 1)
        check_choice(self, "task", tuple(TASKS))
        _require(
            self.resize is not None or self.fit is None,
            f"{option('fit')} says how to reach a size, so give {option('resize')} too.",
        )
        check_choice(self, "uncertain", ("absent", "present"))
        _require(
            not (self.folds and self.val_fraction),
            f"Give {option('val_fraction')} or {option('folds')}, not both.",
        )
        _require(
            bool(self.folds or self.val_fraction) or not self.stratify,
            f"{option('stratify', True)} evens out a draw, so give {option('val_fraction')} or "
            f"{option('folds')} too.",
        )
        _require(
            not LABEL_KINDS[self.task].is_numeric or self.classes is None,
            f"A regression has no classes. Leave out {option('classes')}, or "
            f"{option('task', 'regression')}.",
        )
        _require(
            self.update or not self.allow_removals,
            f"{option('allow_removals', True)} is for an update, so give {option('update', True)} "
            "too.",
        )
        if self.value_range is not None:
            object.__setattr__(self, "value_range", _parse_range(self.value_range))
        limit = self.max_rejects or 0
        _require(
            limit >= 0 and (isinstance(limit, int) or limit <= 1),
            f"{option('max_rejects')} must be a number of files, or a share from 0% to 100%.",
        )
        _require(not isinstance(self.classes, str), f"{option('classes')} must be a list of names.")
        if self.classes is not None:
            names = tuple(map(clean_class_name, self.classes))
            repeated = [name for name, count in Counter(names).items() if count > 1]
            _require(
                not repeated, f"{option('classes')} lists {', '.join(repeated[:5])} more than once."
            )
            object.__setattr__(self, "classes", names)
        shaping_options(self)  # Checks the sizes, and the options for images.


def check_task(task: Task | None) -> None:
    if task not in LABEL_KINDS:
        raise wrong_option("task", f"one of {', '.join(TASKS)}", task)


def drawn_splits(options: ShardOptions) -> list[str]:
    if options.val_fraction:
        return ["train", "validation"]
    return [f"fold{number}" for number in range(options.folds or 0)]


def image_options(options: ShardOptions) -> ImageOptions:
    return ImageOptions(
        resize=None if options.resize is None else parse_image_size(options.resize),
        fit=options.fit or ("pad" if LABEL_KINDS[options.task].is_spatial else "crop"),
        short_side=options.short_side,
        encoding=options.encoding,
        quality=options.quality,
        stretch=options.stretch,
        value_range=None if options.value_range is None else _parse_range(options.value_range),
        keep_metadata=options.keep_metadata,
    )


def shard_bytes(options: ShardOptions) -> int:
    size = options.shard_size
    return parse_bytes(size if isinstance(size, str) else f"{size:.0f}")


def shaping_options(options: ShardOptions) -> dict[str, Any]:
    """The options, in one spelling, that the manifest records and the build depends on."""
    images = image_options(options)
    later = {
        "fit": images.resize and images.fit != "crop" and images.fit,
        "before_exif": options.before_exif,
        "stretch": images.stretch,
        "value_range": images.value_range and list(images.value_range),
        "keep_metadata": images.keep_metadata,
        "keep_duplicates": options.keep_duplicates,
        "uncertain": options.uncertain,
        "stratify": options.stratify,
        "task": LABEL_KINDS[options.task] != LABEL_KINDS[None] and options.task,
    }
    return {
        "val_fraction": float(options.val_fraction),
        "folds": options.folds,
        "resize": images.resize and list(images.resize),
        "short_side": images.short_side,
        "encoding": images.encoding,
        "quality": images.quality,
        "shard_size": shard_bytes(options),
        "min_shards": options.min_shards,
        # Only when given, so that the builds of earlier releases keep their names.
        **{name: value for name, value in later.items() if value},
    }


def allowed_rejects(options: ShardOptions, num_images: int) -> int:
    if isinstance(options.max_rejects, int):
        return options.max_rejects
    if options.max_rejects is None:
        return max(_DEFAULT_REJECT_COUNT, int(_DEFAULT_REJECT_SHARE * num_images))
    return int(round(options.max_rejects * num_images, 6))


def _parse_range(given: str | Sequence[float]) -> tuple[float, float]:
    try:
        low, high = map(float, given.split(",") if isinstance(given, str) else given)
    except (TypeError, ValueError):
        raise OptionError(
            f"{option('value_range')} is two numbers, such as 0,4095, not {given!r}."
        ) from None
    return low, high


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise OptionError(message)
