"""Reading from GCS, and through tf.data service."""

import dataclasses
import subprocess
import sys
from collections import Counter

import pytest
import tensorflow as tf

from tests.support.datasets import write_dataset
from tests.support.reading import assert_same_batches, context, take
from tfrecord_kit import Shuffle, TfrecordKitError, augment, open_dataset
from tfrecord_kit.augment.graph.xla import host_has_xla
from tfrecord_kit.reading.image_dataset import ImageDataset, stored_of


def shards_read(gcs):
    return {r.name for r in gcs.server.requests if r.kind == "read" and ".tfrecord-" in r.name}


def test_the_same_settings_give_the_same_batches_on_gcs_and_on_disk(tmp_path, gcs):
    folder = write_dataset(tmp_path)
    options = {"batch_size": 8, "shuffle": Shuffle(window_bytes=20_000, block_bytes=5000)}

    remote = open_dataset(gcs.upload(folder, "data")).train_batches(**options, engine="graph")

    assert_same_batches(
        take(remote, 8), take(open_dataset(folder).train_batches(**options, engine="graph"), 8)
    )


def test_a_far_start_step_reads_little_more_than_its_own_window(tmp_path, gcs):
    data = open_dataset(gcs.upload(write_dataset(tmp_path, {"train": [10] * 60}), "data"))
    shuffle = Shuffle(window_bytes=40_000)

    take(
        data.train_batches(
            batch_size=2, start_step=10**6, shuffle=shuffle, parallelism=1, engine="graph"
        ),
        1,
    )

    assert 0 < len(shards_read(gcs)) <= 15  # Its window and those read ahead hold 4 or 5 each.


def test_a_host_reads_only_its_own_share(tmp_path, gcs):
    data = open_dataset(gcs.upload(write_dataset(tmp_path, {"validation": [10] * 8}), "data"))

    take(data.eval_batches(batch_size=8, input_context=context(1, 4), engine="graph"))

    assert len(shards_read(gcs)) == 2


@pytest.fixture
def service():
    api = tf.data.experimental.service
    dispatcher = api.DispatchServer()
    config = api.WorkerConfig(dispatcher_address=dispatcher.target.removeprefix("grpc://"))
    workers = [api.WorkerServer(config) for _ in range(2)]
    yield dispatcher.target
    for worker in workers:
        worker.stop()
    dispatcher.stop()


def test_two_service_workers_share_the_windows_and_repeat_none(tmp_path, service):
    data = open_dataset(write_dataset(tmp_path, {"train": [200, 200]}))
    options = {
        "batch_size": 1,
        "augment": "brightness",
        "with_ids": True,
        "shuffle": Shuffle(window_bytes=12_000),
    }

    def fingerprints(batches):
        return Counter((ids[0], images.tobytes()) for images, _, ids in batches)

    served = take(data.train_batches(service=service, **options), 200)

    # Which come first depends on the workers' pace. Each epoch has its own brightness.
    assert fingerprints(served) <= fingerprints(
        take(data.train_batches(**options, engine="graph"), 1200)
    )


def test_a_graph_for_a_service_needs_no_xla_and_names_its_buffers_size(tmp_path):
    def users_step(images, seed):
        return augment.Hue()(images, seed)

    steps = ["flip", "saturation", "contrast", "cutout", "mixup", "cutmix", users_step]
    data = open_dataset(write_dataset(tmp_path))

    def sent_graph(**options):
        batches = data.train_batches(
            batch_size=4, augment=steps, dtype="float32", **options, engine="graph"
        )
        return tf.compat.v1.GraphDef.FromString(batches._as_serialized_graph().numpy())

    assert (b"_XlaMustCompile" in sent_graph().SerializeToString()) == host_has_xla()
    with pytest.MonkeyPatch.context() as patch:  # Keeps the graph that the workers would be sent.
        patch.setattr(tf.data.experimental.service, "distribute", lambda *_, **__: lambda d: d)
        graph = sent_graph(service="grpc://localhost:1")
    assert b"_XlaMustCompile" not in graph.SerializeToString()
    nodes = [node for function in graph.library.function for node in function.node_def]
    sizes = {n.attr["value"].tensor.int64_val[0] for n in nodes if n.name.endswith("/buffer_size")}
    assert 256 * 1024 in sizes


CLIENT_SCRIPT = """
import os, sys, socket, tensorflow as tf
from tfrecord_kit import TfrecordKitError, open_dataset
with socket.create_server(("127.0.0.1", 0)) as free:
    cluster = tf.train.ClusterSpec({"worker": [f"127.0.0.1:{free.getsockname()[1]}"]})
worker = tf.distribute.Server(cluster, "worker", 0, protocol="grpc")
tf.config.experimental_connect_to_cluster(cluster)
data = open_dataset(sys.argv[1])
for batches in (data.train_batches(batch_size=4, augment="flip"),
                data.eval_batches(batch_size=4, dtype="float32")):
    print(b"_XlaMustCompile" in batches._as_serialized_graph().numpy())
try:
    data.train_batches(batch_size=4, engine="native")
except TfrecordKitError as error:
    print(error, flush=True)
os._exit(0)
"""


def test_the_client_of_a_cluster_sends_neither_xla_nor_python(tmp_path):
    command = [sys.executable, "-c", CLIENT_SCRIPT, write_dataset(tmp_path)]

    *needs_xla, refusal = subprocess.check_output(command, text=True).splitlines()

    assert needs_xla == ["False", "False"]
    assert "the cluster's workers run no Python" in refusal


def test_evaluation_refuses_a_service(tmp_path):
    with pytest.raises(TfrecordKitError, match="can't use service="):
        open_dataset(write_dataset(tmp_path)).eval_batches(
            batch_size=4, service="grpc://localhost:1"
        )


def test_small_blocks_in_a_bucket_get_a_warning_of_their_cost(tmp_path, gcs):
    stored = stored_of(open_dataset(gcs.upload(write_dataset(tmp_path), "data")))
    data = ImageDataset(dataclasses.replace(stored, sorted_by_class=True))

    with pytest.warns(UserWarning, match="GCS_READ_CACHE_BLOCK_SIZE_MB"):
        data.train_batches(batch_size=4, engine="graph")
