"""What makes two images copies of each other, and which split keeps such an image."""

from typing import Any

from pipelines.options import ShardOptions, drawn_splits
from tfrecord_kit.format.origins import source_hash
from tfrecord_kit.format.split_names import split_rank
from tfrecord_kit.images import without_metadata
from tfrecord_kit.images.image_file import ImageFile

DUPLICATE = "duplicate"
"""The reason for leaving out a copy of an image that another split holds."""


def content_hash(loaded: Any) -> int:
    """The hash of a file without its metadata, or of pixels."""
    is_file = isinstance(loaded, bytes | ImageFile)
    return source_hash(without_metadata(loaded) if is_file else loaded)


def rank_of(split: str, options: ShardOptions) -> int:
    """A split's rank. Of an image's copies, those in the highest split stay.

    Drawn splits are equals, or validation would take every image that has many copies.
    """
    return 0 if split in drawn_splits(options) else split_rank(split)


def as_duplicate(kept_id: str, kept_split: str) -> tuple[str, str]:
    return DUPLICATE, f"It is the same image as {kept_id}, which is in {kept_split}."
