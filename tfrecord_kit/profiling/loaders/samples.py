"""A few examples of a DataLoader's dataset, with what each transform did to them."""

import itertools
import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset

from tfrecord_kit.profiling.loaders.copying import Copier, Names, Orders, Transform
from tfrecord_kit.profiling.loaders.counting import CHANNELS, images_among, shape_of
from tfrecord_kit.profiling.measuring.probe import leaves

_EXAMPLES = 4
_TOLERANCE = 0.03  # Of the values' spread. Working in bytes rounds them.


class ImageForm(NamedTuple):
    sides: tuple[int, ...]  # Without the channels, wherever those are.
    is_float: bool

    @property
    def pixels(self) -> int:
        return math.prod(self.sides)


class Effect(NamedTuple):
    before: ImageForm
    after: ImageForm


class LoaderSample:
    """A few examples, made in this process from a copy, with the same draws every time."""

    def __init__(self, loader: DataLoader, orders: Orders) -> None:
        self.effects: dict[Names, dict[str, list[Effect]]] = {}  # By list, in the order that ran.
        self.groups: set[str] = set()  # The transforms that hold others.
        copier = Copier(orders, self._watched)
        dataset = copier.copied(loader.dataset)
        with random_state_kept():
            torch.default_generator.manual_seed(0)
            random.seed(0)
            np.random.seed(0)
            if isinstance(dataset, IterableDataset):
                examples = list(itertools.islice(dataset, _EXAMPLES))
            else:
                keys = copier.copied(loader.sampler)
                if loader.batch_sampler is not None:
                    keys = next(iter(copier.copied(loader.batch_sampler)))
                examples = [dataset[key] for key in itertools.islice(keys, _EXAMPLES)]
        self.members = leaves(examples)
        self.form = [(type(m), shape_of(m), getattr(m, "dtype", None)) for m in self.members]

    def _watched(self, transform: Transform) -> Callable[..., Any]:
        effects = self.effects.setdefault(transform.among, {}).setdefault(transform.name, [])

        if transform.has_parts:
            self.groups.add(transform.name)

        def watched(*args: Any, **keywords: Any) -> Any:
            before = _image_form((args, keywords))
            result = transform.call(*args, **keywords)
            effects.append(Effect(before, _image_form(result)))
            return result

        return watched

    def has_the_form_of(self, other: "LoaderSample") -> bool:
        return self.form == other.form

    def has_the_values_of(self, other: "LoaderSample") -> bool:
        def is_close(ours: Any, theirs: Any) -> bool:
            ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
            return bool(np.abs(ours - theirs).mean() <= _TOLERANCE * theirs.std())

        pairs = zip(self.members, other.members, strict=True)
        return self.has_the_form_of(other) and all(
            is_close(ours, theirs) for ours, theirs in pairs if math.prod(shape_of(ours) or [0])
        )


@contextmanager
def random_state_kept() -> Iterator[None]:
    """Restores the process's random generators, from which a loader shuffles and augments."""
    ours, numpys, torchs = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(ours)
        np.random.set_state(numpys)
        torch.set_rng_state(torchs)


def _image_form(value: Any) -> ImageForm:
    members = leaves(value)
    position = images_among(members)
    image = None if position is None else members[position]
    sides = tuple(side for side in shape_of(image) if side > max(CHANNELS))
    return ImageForm(sides, "float" in str(getattr(image, "dtype", "")))
