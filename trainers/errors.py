"""The expected errors that only training meets."""

from tfrecord_kit.errors import TfrecordKitError


class DeviceError(TfrecordKitError):
    """The devices that were asked for are absent, unreachable or too small."""


class RunError(TfrecordKitError):
    """A run can't start, go on or be read back."""
