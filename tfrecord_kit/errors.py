"""The errors that users may meet. Each message gives the file, the cause and the fix."""


class TfrecordKitError(Exception):
    """The base of every expected error: the data, the storage or the job is at fault."""


class DataError(TfrecordKitError):
    """A file or a dataset is missing, damaged or not what was asked for."""


class StorageError(TfrecordKitError):
    """A disk or a bucket failed or refused."""


class OptionError(TfrecordKitError, ValueError):
    """An argument is wrong, whatever the data holds. The command line exits with status 2."""


class InstallError(TfrecordKitError, ImportError):
    """A package is missing or shadowed."""
