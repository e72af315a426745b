"""Why an image can't be stored, and the limits on its size."""

from typing import Literal

from tfrecord_kit.common.text import format_bytes
from tfrecord_kit.errors import DataError

MAX_FILE_BYTES = 512_000_000
MAX_PIXELS = 180_000_000
_MAX_STORED_PIXELS = (2**29 - 1) // 3  # TensorFlow's decoder refuses 2**29 bytes of output.
_MAX_STORED_SIDE = {"jpeg": 65_500, "png": 1_000_000}  # The limits of libjpeg and libpng.

Reason = Literal[
    "empty",
    "truncated",
    "corrupt",
    "web_page",
    "git_lfs_pointer",
    "not_an_image",
    "unsupported",
    "too_large",
]


class RejectedImage(DataError):  # noqa: N818
    """An image that can't be stored. `reason` is a stable word to count by; `detail` is prose."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


def cut_off(format_name: str) -> RejectedImage:
    return RejectedImage(
        "truncated",
        f"The {format_name.upper()} data ends before the picture does. "
        "Copy or download the file again.",
    )


def damaged(format_name: str, cause: object) -> RejectedImage:
    return RejectedImage("corrupt", f"The {format_name.upper()} data is damaged: {cause}.")


def unsupported(variant: str) -> RejectedImage:
    return RejectedImage("unsupported", f"No decoder here reads {variant}. Save it as JPEG or PNG.")


def check_file_size(num_bytes: int) -> None:
    """Lets a caller reject a file by its size alone, without reading it."""
    if num_bytes == 0:
        raise RejectedImage("empty", "The file is empty.")
    if num_bytes > MAX_FILE_BYTES:
        raise RejectedImage(
            "too_large", f"The file has {format_bytes(num_bytes)}, over the limit of 512 MB."
        )


def check_pixel_count(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise RejectedImage(
            "too_large",
            f"The image is {width:,} wide and {height:,} high, over the limit of 180 megapixels.",
        )


def storage_obstacle(height: int, width: int, encoding: str) -> str | None:
    """What would keep TensorFlow from reading an image of this size, if anything."""
    if height * width > _MAX_STORED_PIXELS:
        return f"TensorFlow decodes at most {_MAX_STORED_PIXELS:,} pixels"
    if max(height, width) > (longest := _MAX_STORED_SIDE.get(encoding, _MAX_STORED_PIXELS)):
        return f"a side of a {encoding.upper()} may have at most {longest:,} pixels"
    return None
