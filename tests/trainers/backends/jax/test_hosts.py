"""Pods, Slurm and MPI, with their variables and numbering made up."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import trainers

jax = pytest.importorskip("jax")

from trainers.backends.choice import start_backend  # noqa: E402
from trainers.backends.jax import hosts  # noqa: E402

# It joins with another number than the worker has, as JAX's process does on a pod.
WORKER = """
import functools, json, os, sys
import jax
from jaxlib import _jax
from trainers import Hardware
from trainers.backends.jax.devices import start_devices

_jax.make_gloo_tcp_collectives = functools.partial(
    _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
)
if "TF_CONFIG" in os.environ:
    jax.distributed.initialize(None, 2, int(sys.argv[1]), cluster_detection_method="deactivate")
devices = start_devices(Hardware(strategy="multi-worker"))
print(json.dumps([devices.is_chief, jax.config.read("jax_cuda_visible_devices")]))
"""


def two_workers(address, variables_of):
    """Each one's `is_chief`, and the GPUs that it would use."""
    shared = dict.fromkeys(("JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_BIND_ADDRESS"), address)
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", WORKER, str(n)],
            env=os.environ | shared | variables_of(n),
            stdout=subprocess.PIPE,
        )
        for n in range(2)
    ]
    try:
        return [json.loads(process.communicate(timeout=300)[0]) for process in processes]
    finally:
        for process in processes:
            process.kill()


def slurm(number, nodes):
    return {
        "SLURM_JOB_ID": "1",
        "SLURM_STEP_NODELIST": "127.0.0.1",
        "SLURM_NTASKS": "2",
        "SLURM_PROCID": str(number),
        "SLURM_LOCALID": str(number // nodes),
        "SLURM_STEP_NUM_NODES": str(nodes),
    }


def mpi(number):
    return {
        "OMPI_MCA_orte_hnp_uri": "1531576320.0;tcp://127.0.0.1:1",
        "OMPI_COMM_WORLD_SIZE": "2",
        "OMPI_COMM_WORLD_RANK": str(number),
        "OMPI_COMM_WORLD_LOCAL_RANK": "0",
        "OMPI_COMM_WORLD_LOCAL_SIZE": "1",
    }


def test_the_first_worker_is_the_chief_whatever_jaxs_number_for_it(free_address):
    def reversed_workers(number):
        task = {"type": "worker", "index": 1 - number}
        cluster = {"worker": ["127.0.0.1:1", "127.0.0.1:2"]}
        return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": task})}

    assert [is_chief for is_chief, _ in two_workers(free_address(), reversed_workers)] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("variables_of", "gpus"),
    [
        (lambda n: mpi(n) if n else slurm(n, nodes=2), ["all", "all"]),
        (lambda n: slurm(n, nodes=1), ["0", "1"]),
    ],
    ids=["one for each machine", "both on one"],
)
def test_a_process_that_has_its_machine_to_itself_takes_all_its_gpus(
    free_address, variables_of, gpus
):
    assert two_workers(free_address(), variables_of) == [[True, gpus[0]], [False, gpus[1]]]


class PodMetadata(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"2" if self.path.endswith("agent-worker-number") else b"a")


def test_on_a_pod_that_joined_by_itself_the_workers_number_is_the_pods(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), PodMetadata) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("GCE_METADATA_IP", f"127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("TPU_SKIP_MDS_QUERY", raising=False)
        monkeypatch.setattr("jax._src.clusters.cloud_tpu_cluster.running_in_cloud_tpu_vm", True)
        try:
            on_a_vm = hosts.worker_number()
            monkeypatch.setenv("TPU_WORKER_ID", "3")
            on_kubernetes = hosts.worker_number()
        finally:
            server.shutdown()

    assert (on_a_vm, on_kubernetes) == (2, 3)


def test_work_for_one_process_starts_only_its_own_hosts_chips(monkeypatch):
    found, told = jax.local_devices(), {}
    monkeypatch.setattr(hosts, "count_tpu_chips", lambda: 4)
    monkeypatch.setattr(jax, "local_devices", lambda **_: told.update(os.environ) or found)
    monkeypatch.setenv("TPU_HOST_BOUNDS", "2,2,1")
    before = dict(os.environ)

    start_backend(trainers.Hardware(), alone=True)

    assert told["TPU_PROCESS_BOUNDS"] == told["TPU_HOST_BOUNDS"] == "1,1,1"
    assert told["TPU_CHIPS_PER_PROCESS_BOUNDS"] == "2,2,1"
    assert os.environ == before
