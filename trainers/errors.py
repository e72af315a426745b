"""The expected errors that only training meets."""

from tfrecord_kit.errors import TfrecordKitError, option


class DeviceError(TfrecordKitError):
    """The devices that were asked for are absent, unreachable or too small."""


class RunError(TfrecordKitError):
    """A run can't start, go on or be read back."""


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]


def out_of_memory() -> DeviceError:
    return DeviceError(
        f"The device ran out of memory. Lower {option('batch_size')} or {option('image_size')}."
    )


def worker_went_away(error: BaseException) -> DeviceError:
    return DeviceError(
        f"A worker or a server went away: {first_line(error)}\n"
        "Run the same command again when it is back."
    )
