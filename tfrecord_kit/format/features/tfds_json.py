"""Features as TFDS spells them in features.json."""

from collections.abc import Iterable
from typing import Any


def feature(class_name: str, **content: Any) -> dict[str, Any]:
    return {"pythonClassName": f"tensorflow_datasets.core.features.{class_name}", **content}


def class_label(count: int) -> dict[str, Any]:
    return feature("class_label_feature.ClassLabel", classLabel={"numClasses": str(count)})


def sequence(item: dict[str, Any]) -> dict[str, Any]:
    return feature("sequence_feature.Sequence", sequence={"feature": item, "length": "-1"})


def tensor(dtype: str, sides: Iterable[int], encoding: str = "none") -> dict[str, Any]:
    content = {"dtype": dtype, "encoding": encoding, "shape": shape(sides)}
    return feature("tensor_feature.Tensor", tensor=content)


def shape(sides: Iterable[int]) -> dict[str, list[str]]:
    return {"dimensions": [str(side) for side in sides]}
