"""Works out which features of other people's Examples hold the image, the label and the id."""

from collections.abc import Callable
from typing import Any

from tfrecord_kit.errors import DataError, command_takes, option
from tfrecord_kit.format.features import FeatureKeys

# In order of preference.
_IMAGE_KEYS = (
    "image",
    "image/encoded",
    "image_raw",
    "image/image",
    "img",
    "jpeg",
    "jpg",
    "png",
    "webp",
)
_LABEL_KEYS = ("label", "class", "image/class/label", "target", "image/label")
_ID_KEYS = ("id", "image/filename", "file_name", "image_name", "filename", "image_id", "key")
NAME_KEYS = ("label", "class_name", "label_name", "image/class/text")
_KIND_NAMES = {bytes: "bytes", int: "int64", float: "float"}


def key_option(role: str) -> str:
    """The option that names the key of the image or the label. Not every command takes it."""
    flag = option(f"{role}_key")
    return f"`tfrk adopt {flag}`" if flag.startswith("--") and not command_takes(flag) else flag


def guess_keys(
    features: dict[str, list[Any]],
    path: str,
    *,
    image_key: str | None = None,
    label_key: str | None = None,
    supervised: tuple[str, ...] = (),
) -> FeatureKeys:
    """The keys in one record of the file at `path`. A label and an id may be absent.

    An empty `label_key` asks for no label. `supervised` is TFDS's pair of keys, if there is one.
    """

    def first_of(keys: tuple[str, ...], fits: Callable[[list[Any]], bool]) -> str | None:
        return next((key for key in keys if fits(features.get(key, []))), None)

    def refusal(role: str, asked: str | None) -> DataError:
        cause = f"no feature {asked!r} that could be the {role}"
        present = ", ".join(f"{key!r} ({_describe(features[key])})" for key in sorted(features))
        return DataError(
            f"{path}: the records have {cause if asked else 'none of the usual image keys'}. "
            f"Their keys are: {present or 'none'}. Name the right one with "
            f"{key_option(role)}."
        )

    image_keys = (image_key,) if image_key else (*_IMAGE_KEYS, *supervised[:1])
    image = first_of(image_keys, _is_one_string) or first_of(image_keys, _is_many_numbers)
    label_keys = (*_LABEL_KEYS, *supervised[1:], "labels", *NAME_KEYS)
    if label_key is not None:
        label_keys = (label_key,) if label_key else ()
    # One int64 wins: the codelab's `label` is a name, and its `class` the number.
    label = first_of(label_keys, _is_one_int) or first_of(label_keys, bool)
    if image is None:
        raise refusal("image", image_key)
    if label_key and label is None:
        raise refusal("label", label_key)
    return FeatureKeys(image=image, label=label, id=first_of(_ID_KEYS, _is_one_string))


def _is_one_string(values: list[Any]) -> bool:
    return len(values) == 1 and isinstance(values[0], bytes)


def _is_one_int(values: list[Any]) -> bool:
    return len(values) == 1 and isinstance(values[0], int)


def _is_many_numbers(values: list[Any]) -> bool:
    return len(values) > 1 and not isinstance(values[0], bytes)


def _describe(values: list[Any]) -> str:
    if not values:
        return "empty"
    kind = _KIND_NAMES[type(values[0])]
    return kind if len(values) == 1 else f"{len(values)} × {kind}"
