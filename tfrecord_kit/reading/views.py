"""The `views=` option: several differently augmented pictures of each image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfrecord_kit.augment.plan import (
    Augment,
    AugmentPlan,
    is_bare_function,
    listed,
    plan_augmentation,
    title_of,
)
from tfrecord_kit.augment.steps.geometry import RandomResizedCrop
from tfrecord_kit.common.checks import check_whole, wrong_option
from tfrecord_kit.common.text import parse_image_size
from tfrecord_kit.errors import OptionError


@dataclass(frozen=True)
class View:
    """`count` pictures of each image, at `image_size`. Each has its own draws of `augment`."""

    image_size: int | str | tuple[int, int]
    augment: Augment | Sequence[Augment] | None = ()
    count: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "augment", tuple(listed(self.augment)))
        check_whole(self, "count")
        parse_image_size(self.image_size)
        plan = self.plan
        if plan.mixes_labels:
            raise OptionError("A View can't hold MixUp or CutMix: its views would share no label.")
        if not isinstance(plan.crop, RandomResizedCrop | None):
            raise OptionError(f"A View can't hold {title_of(plan.crop)}. Use RandomResizedCrop.")
        for step in filter(is_bare_function, plan.steps):
            raise OptionError(
                f"A View runs no TensorFlow step. If {title_of(step)} works on NumPy arrays, wrap "
                "it in augment.NumpyStep."
            )

    @property
    def size(self) -> tuple[int, int]:
        return parse_image_size(self.image_size)

    @property
    def plan(self) -> AugmentPlan:
        return plan_augmentation(self.augment)


def checked_views(views: Any) -> dict[str, View]:
    is_mapping = isinstance(views, Mapping) and views
    if not is_mapping or not all(type(n) is str and isinstance(v, View) for n, v in views.items()):
        raise wrong_option("views", 'a dict of one or more, as {"pair": View(224, steps)}', views)
    return dict(views)
