import json

import pytest

from pipelines import shard_images
from tests.support.buckets import objects_in
from tests.support.cli import run, run_json
from tests.support.datasets import write_dataset
from tests.support.gcs.server import FAULTS
from tfrecord_kit import open_dataset

LABELS = {f"class{n % 3}/{n}.jpg": n % 3 for n in range(60)}


def labelled_ids(batches):
    return sorted(
        (id.decode(), int(label))
        for _, labels, *_, ids in batches.as_numpy_iterator()
        for id, label in zip(ids, labels, strict=True)
    )


def test_a_bucket_is_sharded_into_another_and_read_back_through_tf_data(gcs, photos):
    gcs.server.emulator.page_size = 7

    summary = run_json("shard", "images", photos.path("photos"), gcs.path("set"), "--min-shards", 3)

    assert (summary["written"], summary["rejected"], summary["shards"]) == (60, 1, 3)
    about_photos = [r for r in gcs.server.requests if r.name.endswith(".jpg")]
    assert sorted(request.name for request in about_photos) == photos.names()
    data = open_dataset(gcs.path("set"))
    epoch = data.train_batches(batch_size=20, with_ids=True).take(3)
    assert labelled_ids(epoch) == sorted(LABELS.items())
    for images, labels, _ in data.eval_batches("train", batch_size=60):
        assert list(images.numpy().mean(axis=(1, 2)).argmax(axis=1)) == list(labels)


def test_with_a_fifth_of_the_requests_failing_nothing_is_lost_doubled_or_rejected(gcs, photos):
    shard_images(photos.path("photos"), gcs.path("calm"), min_shards=3)
    gcs.server.emulator.page_size = 7
    gcs.server.fail(0.2)

    summary = shard_images(photos.path("photos"), gcs.path("stormy"), min_shards=3)
    data = open_dataset(gcs.path("stormy"))

    assert (summary.written, summary.rejected) == (60, 1)
    assert objects_in(gcs, "stormy") == objects_in(gcs, "calm")
    assert {request.fault for request in gcs.server.requests} == {None, *FAULTS}
    assert data.num_examples("train") == 60


@pytest.mark.parametrize("fault", FAULTS)
def test_tensorflow_reads_every_example_once_through_faults(gcs, tmp_path, fault):
    def fail_each_kind_once(request):
        first = request.origin.startswith("https") and request.kind not in failed
        failed.add(request.kind)
        return fault if first else None

    data = open_dataset(gcs.upload(write_dataset(tmp_path, {"train": [6, 6]}), "set"))
    failed = set()
    gcs.server.intercept = fail_each_kind_once

    ids = labelled_ids(data.eval_batches("train", batch_size=4, with_ids=True, engine="graph"))

    assert ids == sorted((f"train/{n}", n % 3) for n in range(12))
    assert any(request.fault for request in gcs.server.requests)


def test_the_label_file_and_the_class_list_may_be_in_a_bucket(gcs, photos):
    rows = [f"{photos.path('photos')}/{id},{'ab'[n % 2]}" for n, id in enumerate(LABELS)]
    labels = gcs.put(
        "labels.csv", "\r\n".join(["path,label", *rows, "gone.jpg,a"]).encode("utf-16")
    )
    options = "--labels", labels, "--classes", gcs.put("classes.txt", b"b\na\n")

    summary = run_json("shard", "images", photos.path("photos"), gcs.path("set"), *options)

    assert (summary["written"], summary["rejected"], summary["ignored"]) == (60, 1, 1)
    assert json.loads(gcs.get("set/rejects.jsonl"))["id"] == "gone.jpg"
    batches = open_dataset(gcs.path("set")).eval_batches("train", batch_size=60, with_ids=True)
    assert labelled_ids(batches) == sorted((id, 1 - n % 2) for n, id in enumerate(LABELS))


def test_a_whole_bucket_may_be_the_source_or_the_destination(gcs, photos):
    for name in photos.names():
        photos.put(name.removeprefix("photos/"), photos.get(name))
        photos.delete(name)

    assert shard_images(f"{photos.url}/", gcs.url).written == 60
    assert open_dataset(gcs.url).classes == ["class0", "class1", "class2"]


def test_opening_a_dataset_takes_at_most_five_reads_and_a_listing(gcs, tmp_path):
    path = gcs.upload(write_dataset(tmp_path, {"train": [1] * 50}), "set")

    open_dataset(path).train_batches(batch_size=2)

    assert gcs.server.count("list") == 1
    assert gcs.server.count() <= 6


@pytest.mark.parametrize("command", ["shard", "inspect", "verify", "profile"])
@pytest.mark.parametrize(
    ("status", "message"),
    [(None, "no such bucket"), (401, "no Google credentials"), (403, "no permission")],
)
def test_each_command_explains_a_refusal_at_once(gcs, photos, command, status, message):
    gcs.server.intercept = lambda request: status if request.bucket == "misspelt" else None
    before = ("images", photos.path("photos")) if command == "shard" else ()

    result = run(command, *before, "gs://misspelt/set")

    assert result.exit_code == 1
    assert "Error: gs://misspelt/set" in result.stderr
    assert message in result.stderr
    assert gcs.server.count() <= 5


@pytest.mark.parametrize("kind", ["read", "upload"])
def test_a_refusal_in_the_middle_of_a_job_fails_it_and_rejects_no_image(gcs, photos, kind):
    def refuse(request):
        return 403 if request.kind == kind and request.name.endswith(("/7.jpg", ".json")) else None

    gcs.server.intercept = refuse

    result = run("shard", "images", photos.path("photos"), gcs.path("set"))

    assert result.exit_code == 1
    assert "no permission" in result.stderr
    assert not {"manifest.json", "rejects.jsonl"} & objects_in(gcs, "set").keys()
