"""Finds the image files that won't decode, making as few pixels as it can."""

from collections.abc import Iterator, Sequence

from tfrecord_kit.images import ImageOptions, RejectedImage, sniff_format
from tfrecord_kit.images.decoders.jpeg import JpegFile
from tfrecord_kit.images.image_file import ImageFile
from tfrecord_kit.images.rejection import check_pixel_count
from tfrecord_kit.images.storing import open_image


def decoding_faults(files: Sequence[bytes | None], *, in_bulk: bool) -> Iterator[str]:
    """For each file, why it won't decode, or else "". `in_bulk` changes only the speed."""
    opened = files
    if in_bulk and any(data and sniff_format(data) == "jpeg" for data in files):
        from tfrecord_kit.images.bulk import open_together  # Late, since it loads Numba.

        opened = open_together(files, ImageOptions())
    for data, source in zip(files, opened, strict=True):
        try:
            if data is not None:
                _decode(source if isinstance(source, JpegFile) else open_image(data))
            yield ""
        except RejectedImage as error:
            yield f"holds an image that won't decode: {error}".rstrip(".")


def _decode(source: ImageFile) -> None:
    check_pixel_count(source.height, source.width)
    if not (isinstance(source, JpegFile) and source.intact_up_to):
        source.decode(8)  # A JPEG's smallest size still reads every coded bit.
