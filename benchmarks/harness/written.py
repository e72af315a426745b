"""Reads back what a writer left, so that no writer wins by doing less."""

import statistics
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness.context import BenchmarkError

_DECODED_IMAGES = 200


def describe_records(folder: Path, *, class_counts: list[int]) -> dict[str, Any]:
    """Checks that the records under `folder` hold so many JPEGs of each class, in any order of the
    classes, and returns the fields of a Sample that describe them."""
    import simplejpeg

    labels: Counter[int] = Counter()
    sizes, means, deviations = set(), [], []
    stride = max(1, sum(class_counts) // _DECODED_IMAGES)
    for number, (image, label) in enumerate(examples_in(folder.rglob("*.tfrecord*"))):
        if not simplejpeg.is_jpeg(image):
            raise BenchmarkError(f"{folder}: record {number} holds no JPEG.")
        labels[label] += 1
        sizes.add(simplejpeg.decode_jpeg_header(image)[:2])
        if number % stride == 0:
            pixels = simplejpeg.decode_jpeg(image, min_height=96, min_width=96) / 255
            means.append(float(pixels.mean()))
            deviations.append(float(pixels.std()))
    if sorted(labels.values()) != sorted(class_counts):
        raise BenchmarkError(
            f"{folder}: the classes hold {sorted(labels.values())} records, "
            f"and should hold {sorted(class_counts)}."
        )
    size = "{}×{}".format(*sizes.pop()) if len(sizes) == 1 else "many sizes"
    return {
        "images": labels.total(),
        "kind": f"labelled JPEGs of {size}",
        "pixels": [round(statistics.fmean(values), 3) for values in (means, deviations)],
    }


def examples_in(shards: Iterable[Path]) -> Iterator[tuple[bytes, int]]:
    """Each record's image and label."""
    from tfrecord_kit.format.example import parse_features
    from tfrecord_kit.format.records import read_records

    for path in shards:
        with path.open("rb") as stream:
            for features in map(parse_features, read_records(stream, str(path))):
                yield features["image"][0], features["label"][0]
