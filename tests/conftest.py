import gc
import importlib.util
import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests.support.gcs import gcs, gcs_server  # noqa: F401
from tests.support.profiling import brief  # noqa: F401
from tests.support.s3 import s3, s3_server  # noqa: F401
from tests.support.waiting import free_address, new_threads  # noqa: F401
from tfrecord_kit.common.machine import usable_cores

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["KERAS_BACKEND"] = "tensorflow" if importlib.util.find_spec("tensorflow") else "jax"
os.environ["NO_GCE_CHECK"] = "true"  # Google's libraries must never look for a metadata server.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # Nor must Amazon's.
# The tests' programs run for milliseconds, far less than LLVM would spend on optimising them.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws the constants of the modules that are loaded, so the examples would depend
# on which tests a process had run before. It has no setting for that.
providers._get_local_constants = providers.Constants

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

# All that is collected where there is no TensorFlow. A test in here that needs TensorFlow, JAX or
# PyTorch says so with `pytest.importorskip`.
WITHOUT_TENSORFLOW = [
    Path(__file__).parent / name
    for name in (
        "augment/native",
        "checking/inspect/test_augmented_grid.py",
        "compatibility/test_stored_runs.py",
        "frameworks",
        "manual/test_spatial_scripts.py",
        "profiling/advice/test_reader_fixes.py",
        "profiling/loaders",
        "profiling/measuring/test_compiling.py",
        "profiling/measuring/test_diagnosis.py",
        "profiling/test_native_engine.py",
        "reading/native",
        "reading/test_examples.py",
        "test_stacks.py",
        "trainers/backends/jax",
        "trainers/backends/test_choice.py",
        "trainers/inference",
        "trainers/networks/test_own_models.py",
        "trainers/run",
        "trainers/scoring",
        "trainers/test_losses.py",
    )
]


def pytest_ignore_collect(collection_path):
    is_kept = importlib.util.find_spec("tensorflow") or any(
        collection_path.is_relative_to(kept) or kept.is_relative_to(collection_path)
        for kept in WITHOUT_TENSORFLOW
    )
    return None if is_kept else True  # False would overrule --ignore.


def pytest_configure():
    gc.set_threshold(50_000)  # Importing TensorFlow and tracing make objects by the million.
    # A shell's background jobs ignore Ctrl-C, and so would the processes that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if importlib.util.find_spec("libtpu"):
        raise pytest.UsageError(
            "libtpu asks a cloud's metadata server when TensorFlow loads it, and the tests contact "
            "loopback only. Run `make test-tpu-stack`, whose environment leaves it out."
        )
    if importlib.util.find_spec("jax"):
        import jax

        jax.config.update("jax_num_cpu_devices", 8)  # Too late once any test has used a device.


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    return usable_cores() + 1  # Many tests wait for a process, a lock or a slow bucket.


def pytest_collection_modifyitems(items):
    """The longest files are the trainers'. Begun last, one would leave the other cores idle."""
    items.sort(key=lambda item: not item.nodeid.startswith("tests/trainers/"))


def pytest_collection_finish():
    gc.freeze()  # What has been imported stays, so no collection need look at it again.


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return SHARED_DATA
