"""Beam pipelines of tfrecord-kit, which turn images into TFRecord shards."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tfrecord_kit.common.lazy import load_name

if TYPE_CHECKING:
    from pipelines.labels.label_file import LabelFile
    from pipelines.listing import ListImages
    from pipelines.options import ShardOptions
    from pipelines.shard import (
        shard_images,
        shard_mnist,
        shard_parquet,
        shard_tfds,
        shard_webdataset,
    )
    from pipelines.source_image import Loader, SourceImage
    from pipelines.summary import ShardSummary
    from pipelines.transforms import WriteImageShards

__all__ = [
    "LabelFile",
    "ListImages",
    "Loader",
    "ShardOptions",
    "ShardSummary",
    "SourceImage",
    "WriteImageShards",
    "shard_images",
    "shard_mnist",
    "shard_parquet",
    "shard_tfds",
    "shard_webdataset",
]

# Loaded on first use, so that the processes which only write shards never pay for Beam.
_HOMES = {
    "LabelFile": "pipelines.labels.label_file",
    "ListImages": "pipelines.listing",
    "Loader": "pipelines.source_image",
    "ShardOptions": "pipelines.options",
    "ShardSummary": "pipelines.summary",
    "SourceImage": "pipelines.source_image",
    "WriteImageShards": "pipelines.transforms",
    "shard_images": "pipelines.shard",
    "shard_mnist": "pipelines.shard",
    "shard_parquet": "pipelines.shard",
    "shard_tfds": "pipelines.shard",
    "shard_webdataset": "pipelines.shard",
}


def __getattr__(name: str) -> Any:
    return load_name(__name__, name, _HOMES)
