"""Finds the image files that won't decode, making as few pixels as it can."""

from collections.abc import Iterable, Iterator, Sequence

from tfrecord_kit.images import RejectedImage
from tfrecord_kit.images.formats import may_be_jpeg
from tfrecord_kit.images.storing import open_image


def decoding_faults(files: Sequence[bytes | None], *, in_bulk: bool) -> Iterator[str]:
    """For each file, why it won't decode, or else "". `in_bulk` changes only the speed."""
    opened: Iterable[object] = files
    if in_bulk and any(map(may_be_jpeg, files)):
        from tfrecord_kit.images.bulk import open_together  # Late, since it loads Numba.

        opened = open_together(files, None)
    for file in opened:
        try:
            if isinstance(file, bytes):  # The batch decoder hasn't found it flawless.
                open_image(file).decode(8)  # A JPEG's smallest size still reads every coded bit.
            yield ""
        except RejectedImage as error:
            yield f"holds an image that won't decode: {error}".rstrip(".")
