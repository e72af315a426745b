"""What a job needs before it goes to Dataflow, whose own errors take minutes to arrive."""

import importlib.util
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from apache_beam.options.pipeline_options import (
    GoogleCloudOptions,
    PipelineOptions,
    SetupOptions,
    TestOptions,
)
from google.api_core.exceptions import GoogleAPICallError

from pipelines.runners.worker_wheel import write_worker_wheel
from tfrecord_kit.errors import (
    OptionError,
    StorageError,
    TfrecordKitError,
    missing_extra,
)
from tfrecord_kit.storage import is_remote, storage_for
from tfrecord_kit.storage.gcs.credentials import LOG_IN, find_credentials

# Without the second, Beam ignores the user's credentials and submits the job anonymously.
_NEEDED_MODULES = ("google.cloud.dataflow", "google_auth_httplib2")
_NEEDED_OPTIONS = {"project": "PROJECT", "region": "REGION", "temp_location": "gs://BUCKET/tmp"}


@contextmanager
def prepared(options: PipelineOptions, paths: Sequence[str]) -> Iterator[None]:
    """Within this, a pipeline with these options takes this package along to its workers."""
    cloud, setup = options.view_as(GoogleCloudOptions), options.view_as(SetupOptions)
    _refuse_local(paths)
    _check_installed()
    _check_options(cloud)
    if not options.view_as(TestOptions).dry_run:
        _check_access(cloud)
    users_packages = setup.extra_packages
    with tempfile.TemporaryDirectory(prefix="tfrk-") as folder:
        # First, so that the user's own packages may depend on it.
        setup.extra_packages = [str(write_worker_wheel(Path(folder))), *(users_packages or ())]
        try:
            yield
        except GoogleAPICallError as error:
            raise TfrecordKitError(
                f"Dataflow refused the job: {error.message}\nCheck that its API is enabled in "
                f"{cloud.project}, and that you have the roles that docs/cloud.md lists."
            ) from error
        finally:
            setup.extra_packages = users_packages


def _refuse_local(paths: Sequence[str]) -> None:
    for path in paths:
        if not path.startswith("gs://"):
            what = "any store but GCS" if is_remote(path) else "this machine's disk"
            raise OptionError(
                f"{path}: Dataflow's workers can't reach {what}.\n"
                "Give a gs:// path. `gcloud storage rsync --recursive` copies a folder to a bucket."
            )


def _check_installed() -> None:
    if not all(map(importlib.util.find_spec, _NEEDED_MODULES)):
        raise missing_extra("Dataflow needs its client", "dataflow")


def _check_options(cloud: GoogleCloudOptions) -> None:
    missing = [f"--{name}={v}" for name, v in _NEEDED_OPTIONS.items() if not getattr(cloud, name)]
    if missing:
        raise OptionError(f"Dataflow needs more options after `--`. Add: {' '.join(missing)}")
    # Beam would quietly put a new bucket in the place of one that it doesn't like.
    if not cloud.temp_location.startswith("gs://") or cloud.temp_location.count("/") < 3:
        raise OptionError(
            f"--temp_location={cloud.temp_location}: Dataflow needs a folder in a bucket. "
            "Write it like gs://BUCKET/tmp."
        )


def _check_access(cloud: GoogleCloudOptions) -> None:
    if not cloud.no_auth and find_credentials() is None:
        raise StorageError(f"No Google credentials were found, and Dataflow needs them.\n{LOG_IN}")
    storage_for(cloud.temp_location).stat(cloud.temp_location)
