import importlib.util

import pytest

from tests.support.cli import run
from tests.support.training import FLAGS, no_pictures, write_tiny, xla  # noqa: F401

CLUSTER_VARIABLES = ("TPU_NAME", "KUBE_GOOGLE_CLOUD_TPU_ENDPOINTS", "TF_CONFIG")


@pytest.fixture(scope="package", autouse=True)
def no_cloud():
    """Whatever machine this is, no test may look a TPU up or download Xception's weights."""
    from keras.src.applications import xception

    def forbidden(*args, **kwargs):
        pytest.fail("A test reached the real TPU resolver.")

    with pytest.MonkeyPatch.context() as patch:
        for name in CLUSTER_VARIABLES:
            patch.delenv(name, raising=False)
        if importlib.util.find_spec("tensorflow"):
            import tensorflow as tf

            patch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", forbidden)
        patch.setattr(xception, "WEIGHTS_PATH_NO_TOP", "file:///nowhere/xception.h5")
        yield


@pytest.fixture(autouse=True)
def time_to_save(monkeypatch):
    """A run that is slow to answer Ctrl-C is taken to be stuck, and its whole process is ended."""
    monkeypatch.setattr("trainers.run.interrupts._SECONDS_TO_RESPOND", 600)


@pytest.fixture
def no_xla(monkeypatch):
    monkeypatch.setattr("trainers.backends.tensorflow.execution.host_has_xla", lambda: False)


@pytest.fixture(scope="package")
def data(tmp_path_factory):
    return write_tiny(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="package")
def finished(no_cloud, data, tmp_path_factory):
    """The folder and the output of a run of `dense`, with the defaults. Leave it unchanged."""
    out = tmp_path_factory.mktemp("finished")
    result = run("train", "dense", data, "--out", out, *FLAGS)
    assert result.exit_code == 0, result.stderr
    return out, result
