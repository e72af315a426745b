"""What a folder that TFDS prepared says about its own records, in the spelling of any version."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, TypeVar

from tfrecord_kit.format import naming
from tfrecord_kit.format.split_names import usual_split
from tfrecord_kit.storage import join, storage_for

_MAX_BYTES = 64_000_000
_MAX_CLASSES = 1_000_000
_NOT_SAID = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)

_T = TypeVar("_T")


def tfds_classes(folder: str, label_key: str) -> tuple[str, ...]:
    """The class names; their numbers if TFDS knows only how many; none if it knows nothing."""
    if names := _side_file(folder, label_key, ".labels.txt"):
        return tuple(name.strip() for name in names.split("\n") if name.strip())
    count = _first_said(lambda: int(_field(_feature(folder, label_key), "numClasses"))) or 0
    return tuple(map(str, range(count))) if count <= _MAX_CLASSES else ()


def tfds_shape(folder: str, image_key: str) -> tuple[int, ...]:
    """The images' shape, with -1 for a side that varies. Before TFDS 4 it is in other files."""

    def from_schema() -> list[int]:
        features = _info(folder)["schema"]["feature"]
        shape = {feature["name"]: feature for feature in features}[image_key]["shape"]
        return [dimension.get("size") for dimension in shape["dim"]]

    def sides(shape: Any) -> tuple[int, ...]:
        listed = shape["dimensions"] if isinstance(shape, dict) else shape
        return tuple(int(side or -1) for side in listed)

    shape = _first_said(
        lambda: sides(_feature(folder, image_key)["shape"]),
        lambda: sides(json.loads(_side_file(folder, image_key, ".image.json"))["shape"]),
        lambda: sides(from_schema()),
    )
    return shape or ()


def tfds_channels(folder: str, image_key: str) -> Literal[1, 3]:
    return 1 if tfds_shape(folder, image_key)[-1:] == (1,) else 3


def tfds_supervised_keys(folder: str) -> tuple[str, ...]:
    """The features that `as_supervised` gives, or none."""

    def names(keys: Any) -> tuple[str, ...]:
        if "tuple" not in keys:
            return str(keys["input"]), str(keys["output"])
        image, label = keys["tuple"]["items"]
        return str(_field(image, "featureKey")), str(_field(label, "featureKey"))

    return _first_said(lambda: names(_field(_info(folder), "supervisedKeys"))) or ()


def tfds_shard_lengths(folder: str) -> dict[str, list[int]]:
    """Each split's records by shard, or nothing if the metadata doesn't say."""
    with suppress(*_NOT_SAID):
        return {
            usual_split(split["name"]) or split["name"]: [*map(int, split["shardLengths"])]
            for split in _info(folder)["splits"]
        }
    return {}


def _first_said(*sources: Callable[[], _T]) -> _T | None:
    for source in sources:
        with suppress(*_NOT_SAID):
            return source()
    return None


def _feature(folder: str, key: str) -> Any:
    text = _read(folder, naming.TFDS_FEATURES)
    content = _content(json.loads(text) if text else _info(folder)["features"])
    while key:
        members = content["features"] if _is_proto(content.get("features")) else content
        # A slash is part of a name, or else leads into a nested dictionary.
        name = max((n for n in members if f"{key}/".startswith(f"{n}/")), key=len)
        content, key = _content(members[name]), key[len(name) + 1 :]
    return content


def _is_proto(members: Any) -> bool:
    """Tells a message's map of features from an old dictionary's feature named `features`."""
    return isinstance(members, dict) and not isinstance(members.get("type"), str)


def _content(feature: Any) -> Any:
    """A feature's settings. TFDS has written them as a dictionary, as text and as a message."""
    if "type" in feature:
        content = feature["content"]
    else:
        content = next((value for value in feature.values() if isinstance(value, dict)), {})
        content = content.get("json", content)
    return json.loads(content) if isinstance(content, str) else content


def _field(message: Any, name: str) -> Any:
    """A field of a message, whose name may be in camel case or have underscores."""
    return {key.replace("_", "").lower(): value for key, value in message.items()}[name.lower()]


def _side_file(folder: str, key: str, suffix: str) -> str:
    """A feature's own file. Nested names are joined with dashes, and a slash becomes a dot."""
    parts = key.split("/")
    names = ("-".join([*parts[:n], ".".join(parts[n:])]) for n in reversed(range(len(parts))))
    return next(filter(None, (_read(folder, name + suffix) for name in names)), "")


def _info(folder: str) -> Any:
    return json.loads(_read(folder, naming.TFDS_INFO))


def _read(folder: str, name: str) -> str:
    try:
        data = storage_for(folder).read(join(folder, name), length=_MAX_BYTES)
    except FileNotFoundError:
        return ""
    return data.decode(errors="replace")
