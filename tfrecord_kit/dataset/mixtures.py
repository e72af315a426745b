"""Makes joined datasets a mixture: says which shards are whose, and each dataset's share."""

import hashlib
import math
import os
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from numbers import Real
from typing import Any

from tfrecord_kit.dataset.locating import locate
from tfrecord_kit.dataset.model import Component, Splits, StoredDataset
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.storage import absolute, base_name

Weights = Mapping[Any, float]
"""By path."""

MAX_DENOMINATOR = 10**7  # Of a share, so that the order's arithmetic fits in 64 bits.


def shares_of(weights: Weights) -> list[tuple[str, Fraction]]:
    """Each path with its weight over the total. Weights of 4 and 1 give what 0.8 and 0.2 do."""
    if not weights:
        raise OptionError("The mixture is empty. Give each dataset's path with its weight.")
    for path, weight in weights.items():
        is_number = isinstance(weight, Real) and not isinstance(weight, bool)
        if not (isinstance(path, str | os.PathLike) and is_number and 0 < weight < math.inf):
            raise OptionError(
                f"A mixture takes paths, each with a weight above 0, not {path!r} with {weight!r}."
            )
    exact = {path: Fraction(float(weight)) for path, weight in weights.items()}
    total = sum(exact.values())
    for path in (path for path in exact if exact[path] * MAX_DENOMINATOR < total):
        raise OptionError(f"{path}: its share is under 1 in {MAX_DENOMINATOR:,}. Leave it out.")
    return [
        (absolute(path), (weight / total).limit_denominator(MAX_DENOMINATOR))
        for path, weight in exact.items()
    ]


def as_mixture(joined: StoredDataset, shares: list[tuple[str, Fraction]]) -> StoredDataset:
    numbers = {shard.path: number for number, shard in enumerate(joined.shards)}
    components: list[Component] = []
    for path, share in shares:
        own = frozenset(numbers[s.path] for s in locate(path).shards if s.path in numbers)
        for other in (other for other in components if own.intersection(other.shards)):
            shared = joined.shards[min(own.intersection(other.shards))]
            raise OptionError(
                f"{other.path} and {path} both hold {shared.path}, "
                "so it would have two weights. Name each dataset of a mixture once."
            )
        components.append(Component(path, share, own))

    def files_of(component: Component) -> list[tuple[str, int]]:
        shards = (joined.shards[number] for number in component.shards)
        return sorted((base_name(shard.path), shard.num_bytes) for shard in shards)

    identity = repr([(str(each.share), files_of(each)) for each in components])
    build = hashlib.sha256(identity.encode()).hexdigest()[:8]
    return _with_stated_images(replace(joined, mixture=tuple(components), build=build))


def check_each_has(stored: StoredDataset, split: Splits, *, fix: str) -> None:
    """Refuses to score a mixture on a split that only some of its datasets have."""
    numbers = set(stored.shard_numbers(split))
    for lacking in (each for each in stored.mixture if numbers.isdisjoint(each.shards)):
        raise DataError(
            f"{lacking.path} has no split {' or '.join(map(repr, stored.split_names(split)))}, so "
            "the mixture's score would be that of its other datasets. Hold out a part of each, "
            f"with the splits train[:90%] and train[90%:]. To score only the others, {fix}."
        )


def _with_stated_images(mixed: StoredDataset) -> StoredDataset:
    """Takes the images' size and kind from the manifests, since a sample may show just one's."""
    if not all(shard.listed for shard in mixed.shards):
        return mixed
    images = {member.manifest.image for member in mixed.members if member.manifest}
    sizes = {image.size for image in images}
    image = images.pop()
    if not images and image.all_plain and image.key == mixed.schema.image.key:
        return replace(
            mixed, schema=mixed.schema.with_feature("image", image), usual_size=image.size
        )
    return mixed if len(sizes) == 1 else replace(mixed, usual_size=None)
