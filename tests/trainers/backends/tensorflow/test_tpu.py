"""The TPU's start-up, with stand-ins for the chips. Names are looked up in a mock API."""

import socket
import sys
import threading
from importlib import metadata
from types import SimpleNamespace

import pytest
import tensorflow as tf
from tensorflow.python.distribute.cluster_resolver.tpu.tpu_cluster_resolver import (
    TPUClusterResolver,
)
from tensorflow.python.tpu.client import client as tpu_client

from tests.support.cli import run, run_json
from tests.support.tpu_api import TpuApi
from tests.support.training import FLAGS, stored_arrays
from tests.support.waiting import wait_for
from trainers import Hardware
from trainers.backends.tensorflow import environment
from trainers.backends.tensorflow.backend import TensorFlowBackend
from trainers.backends.tensorflow.devices import start_devices
from trainers.errors import DeviceError

POD = "/v1/projects/ours/locations/here/nodes/mine"


class StandIn:
    def __init__(self):
        self.calls, self.address, self.chips = [], "", True
        self.answers = threading.Event()
        self.answers.set()

    def resolve(self, **arguments):
        self.calls.append(arguments)
        self.answers.wait()
        return self

    def master(self):
        return self.address

    def connect(self, resolver):
        self.calls.append(("connect", resolver))

    def initialise(self, resolver):
        self.calls.append(("initialise", resolver))
        if not self.chips:
            raise tf.errors.NotFoundError(None, None, "TPUs not found in the cluster.")

    def strategy(self, resolver):
        self.calls.append(("strategy", resolver))
        return tf.distribute.MirroredStrategy(["CPU:0"])


@pytest.fixture
def tpu(monkeypatch):
    stand_in = StandIn()
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", stand_in.resolve)
    monkeypatch.setattr(tf.config, "experimental_connect_to_cluster", stand_in.connect)
    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", stand_in.initialise)
    real = tf.distribute.TPUStrategy

    class Replaced(real):  # Still a class, because Keras asks whether a strategy is one of it.
        def __new__(cls, resolver):
            return stand_in.strategy(resolver)

    monkeypatch.setattr(tf.distribute, "TPUStrategy", Replaced)
    yield stand_in
    stand_in.answers.set()


@pytest.fixture
def real_resolver(tpu, monkeypatch):
    """TensorFlow's own, which can reach nothing but loopback."""
    resolve = socket.getaddrinfo

    def loopback_only(host, *arguments, **keywords):
        if host != "127.0.0.1":
            pytest.fail(f"The resolver asked for {host}.")
        return resolve(host, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", TPUClusterResolver)


@pytest.fixture
def api(real_resolver, monkeypatch, tmp_path):
    if metadata.packages_distributions()["tensorflow"][0] != "tensorflow_tpu":
        pytest.skip("needs the [tpu] extra")
    for name in ("https_proxy", "http_proxy", "HTTPS_PROXY", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)  # The GCS emulator's, if it has run here.
    with TpuApi() as server:
        for name, value in server.environment(tmp_path).items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def libtpu(monkeypatch):
    module = SimpleNamespace(__spec__=object(), get_library_path=lambda: "/lib/libtpu.so")
    monkeypatch.setitem(sys.modules, "libtpu", module)


def test_a_named_tpu_is_resolved_connected_and_initialised_before_its_strategy(tpu):
    with socket.create_server(("127.0.0.1", 0)) as worker:
        tpu.address = f"grpc://127.0.0.1:{worker.getsockname()[1]}"

        devices = start_devices(Hardware(tpu="mine", zone="here", project="ours"))

    assert tpu.calls == [
        {"tpu": "mine", "zone": "here", "project": "ours"},
        *(("connect", tpu), ("initialise", tpu), ("strategy", tpu)),
    ]
    assert devices.describe() == "tpu on 1 TPU replica, because tpu= names it"


def test_tensorflows_resolver_finds_a_pods_workers_with_what_the_extra_installs(tpu, api):
    with socket.create_server(("127.0.0.1", 0)) as first:
        ports = [first.getsockname()[1], 8470]
        endpoints = [{"ipAddress": "127.0.0.1", "port": port} for port in ports]
        api.nodes[POD] = {"state": "READY", "networkEndpoints": endpoints}

        devices = start_devices(Hardware(tpu="mine", zone="here", project="ours"))

    assert [name for name, _ in tpu.calls] == ["connect", "initialise", "strategy"]
    workers = tpu.calls[0][1].cluster_spec().job_tasks("worker")
    assert workers == [f"127.0.0.1:{port}" for port in ports]
    assert devices.is_remote
    assert set(api.asked) == {"/discovery/tpu/v1", POD}  # And so no metadata.


@pytest.mark.parametrize(
    ("nodes", "words"), [({}, "No such node"), ({POD: {"state": "PREEMPTED"}}, "PREEMPTED")]
)
def test_a_name_that_is_unknown_or_not_running_is_refused(tpu, api, nodes, words):
    api.nodes |= nodes

    result = run("doctor", "--tpu", "mine", "--zone", "here", "--project", "ours")

    assert (result.exit_code, tpu.calls) == (1, [])
    assert words in result.stdout
    assert "Check --tpu, --zone and --project" in result.stdout


def test_without_the_api_client_the_advice_is_the_extra(real_resolver, monkeypatch):
    monkeypatch.setattr(tpu_client, "_GOOGLE_API_CLIENT_INSTALLED", False)

    with pytest.raises(DeviceError, match=r"\[tpu\] extra") as raised:
        start_devices(Hardware(tpu="mine", zone="here", project="ours"))

    assert "cloud-tpu-client" not in str(raised.value)


def test_doctor_gives_a_pod_no_made_up_data_which_its_workers_could_not_read(tpu, monkeypatch):
    monkeypatch.setattr(TensorFlowBackend, "product", lambda _, left, right: left @ right)

    last = run_json("doctor", "--tpu", "mine")["checks"][-1]

    assert (last["name"], last["status"]) == ("dataset", "warning")
    assert "gs://" in last["detail"]


def test_auto_asks_no_resolver_where_nothing_points_to_a_tpu(tpu):
    assert start_devices(Hardware()).name == "single"
    assert tpu.calls == []


def test_auto_takes_a_tpu_vms_own_chips_by_the_name_local(tpu, libtpu):
    assert start_devices(Hardware()).name == "tpu"
    assert tpu.calls[0]["tpu"] == "local"


@pytest.mark.parametrize("name", ["local", "my-pod"])
def test_tpu_name_is_passed_to_the_resolver_explicitly(tpu, monkeypatch, name):
    monkeypatch.setenv("TPU_NAME", name)

    assert start_devices(Hardware()).reason == "TPU_NAME names it"
    assert tpu.calls[0]["tpu"] == name


def test_auto_falls_back_from_a_tpu_that_does_not_start_and_says_why(tpu, libtpu):
    tpu.chips = False

    devices = start_devices(Hardware())

    assert devices.name == "single"
    assert "TPUs not found" in devices.reason


@pytest.mark.parametrize("flags", [("--strategy", "tpu"), ("--tpu", "mine")])
def test_a_tpu_that_was_asked_for_never_falls_back(tpu, data, tmp_path, flags):
    tpu.chips = False

    result = run("train", "dense", data, "--out", tmp_path, *flags)

    assert result.exit_code == 1
    assert "didn't start: TPUs not found" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_look_up_that_hangs_times_out(tpu):
    tpu.answers.clear()

    with pytest.raises(DeviceError, match=r"no answer within 0.05 s\n.*tpu_timeout="):
        start_devices(Hardware(tpu="mine", tpu_timeout=0.05))
    wait_for(lambda: tpu.calls)  # A look-up that began any later would miss the stand-in.


def test_a_worker_that_is_down_is_noticed_before_connecting(tpu):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        tpu.address = f"grpc://127.0.0.1:{not_listening.getsockname()[1]}"

        with pytest.raises(DeviceError, match="refused"):
            start_devices(Hardware(tpu="mine"))

    assert len(tpu.calls) == 1


def test_a_tpu_defaults_to_bfloat16_and_many_steps_in_the_custom_loop(
    tpu, data, tmp_path, no_pictures
):
    metrics = run_json("train", "dense", data, "--out", tmp_path, *FLAGS, "--strategy", "tpu")

    assert (metrics["strategy"], metrics["precision"]) == ("tpu", "mixed_bfloat16")
    assert (metrics["loop"], metrics["steps_per_execution"]) == ("custom", 50)
    assert stored_arrays(tmp_path)["optimizer/iteration/0"] == 10


def test_doctor_reports_a_tpu_that_does_not_start(tpu):
    tpu.chips = False

    result = run("doctor", "--strategy", "tpu")

    assert result.exit_code == 1
    assert "failed  strategy" in result.stdout


def test_a_tpu_vm_gets_the_runtimes_variables_and_a_pods_client_leaves_the_chips_alone(libtpu):
    on_a_vm, for_a_pod = (environment.wanted_variables(tpu) for tpu in (None, "my-pod"))

    assert on_a_vm["PJRT_DEVICE"] == "TPU"
    assert on_a_vm["NEXT_PLUGGABLE_DEVICE_USE_C_API"] == "true"
    assert on_a_vm["TF_PLUGGABLE_DEVICE_LIBRARY_PATH"] == "/lib/libtpu.so"
    assert for_a_pod["TPU_LOAD_LIBRARY"] == "0"
    assert "PJRT_DEVICE" not in for_a_pod


def test_the_environment_is_set_before_tensorflow_loads_and_keeps_the_users_values(
    libtpu, monkeypatch
):
    from tfrecord_kit.cli.training import flags as training_flags

    variables, seen = {"PJRT_DEVICE": "mine"}, {}
    monkeypatch.setattr(environment, "os", SimpleNamespace(environ=variables))
    monkeypatch.setattr(environment, "sys", SimpleNamespace(modules={}))
    monkeypatch.setattr(training_flags, "load_tensorflow", lambda _: seen.update(variables))

    training_flags.load_trainers("Training", dict.fromkeys(vars(Hardware())))

    assert seen["TF_PLUGGABLE_DEVICE_LIBRARY_PATH"] == "/lib/libtpu.so"
    assert seen["PJRT_DEVICE"] == "mine"
