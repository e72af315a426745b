import json
import runpy
import shutil
from pathlib import Path

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from pipelines import (
    LabelFile,
    ListImages,
    Loader,
    ShardOptions,
    SourceImage,
    WriteImageShards,
    shard_coco,
    shard_images,
)
from pipelines.shard import run_sharding
from tests.support.annotated import coco_files
from tests.support.archives import make_archive
from tests.support.buckets import objects_in
from tests.support.cli import run
from tests.support.sharding import (
    contents_of,
    make_classes,
    make_files,
    manifest_of,
    reject_reasons,
    stored,
    stored_records,
)
from tfrecord_kit.errors import DataError

EXAMPLE = Path(__file__).parents[3] / "examples" / "own_beam_source.py"
OPTIONS = {"val_fraction": 0.3, "min_shards": 3, "resize": 16}


@pytest.fixture(scope="module")
def src(tmp_path_factory):
    src = make_classes(tmp_path_factory.mktemp("photos"), cats=20, dogs=20)
    rows = [f"{path.parent.name}/{path.name},{path.stem[-1]}" for path in src.glob("*/*")]
    make_files(src, {"dogs/19.jpg": (src / "cats/0.jpg").read_bytes()})
    return make_files(src, {"cats/blank.jpg": b"", "l.csv": "\n".join(rows).encode()})


@pytest.fixture(scope="module")
def dask_args(gcs_server):
    """The workers inherit the environment that leads gs:// to the emulator."""
    from distributed import LocalCluster

    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, processes=True, **settings) as cluster:
        yield ["--runner=DaskRunner", f"--dask_client_address={cluster.scheduler_address}"]


def test_a_dask_cluster_writes_the_same_bytes(src, tmp_path, dask_args):
    options = {**OPTIONS, "labels": src / "l.csv"}

    local = shard_images(src, tmp_path / "local", **options)
    remote = shard_images(src, tmp_path / "dask", beam_args=dask_args, **options)

    assert contents_of(tmp_path / "dask") == contents_of(tmp_path / "local")
    assert vars(remote) == vars(local) | {"dest": str(tmp_path / "dask")}
    assert remote.rejected_by_reason["duplicate"] == 1


def test_a_dask_cluster_stratifies_tags_and_stores_columns_alike(src, tmp_path, dask_args):
    rows = [f"cats/{n}.jpg,t{n % 3} t{n % 4},p{n // 2},{n / 4}" for n in range(20)]
    (tmp_path / "tags.csv").write_text("\n".join(["file,tags,patient,age", *rows]))
    labels = LabelFile(tmp_path / "tags.csv", group_column="patient", columns=["age", "patient"])
    options = {"labels": labels, "task": "multilabel", "folds": 2, "stratify": True}

    shard_images(src, tmp_path / "local", **options)
    shard_images(src, tmp_path / "dask", beam_args=dask_args, **options)

    assert contents_of(tmp_path / "dask") == contents_of(tmp_path / "local")


def test_a_dask_cluster_paints_masks_from_an_archive_in_a_bucket(tmp_path, gcs, dask_args):
    local = make_archive(tmp_path / "fruit.zip", coco_files())
    shard_coco(local, tmp_path / "local", task="segmentation")

    archive = gcs.put("fruit.zip", local.read_bytes())
    shard_coco(archive, gcs.path("set"), task="segmentation", beam_args=dask_args)

    make_files(tmp_path / "dask", objects_in(gcs, "set"))
    here, there = (sorted((tmp_path / name).glob("*.tfrecord*")) for name in ("local", "dask"))
    assert [path.read_bytes() for path in there] == [here[0].read_bytes()]
    assert not gcs.names("set/_work")


@pytest.mark.parametrize("name", ["photos.zip", "photos.tar", "photos.tar.gz"])
def test_a_dask_cluster_shards_an_archive_in_a_bucket(src, tmp_path, gcs, dask_args, name):
    files = {id: data for id, data in contents_of(src).items() if data is not False}
    archive = gcs.put(name, make_archive(tmp_path / name, files).read_bytes())
    shard_images(src, tmp_path / "local", labels=src / "l.csv", **OPTIONS)

    shard_images(archive, gcs.path("set"), labels="l.csv", beam_args=dask_args, **OPTIONS)

    make_files(tmp_path / "dask", objects_in(gcs, "set"))
    assert stored_records(tmp_path / "dask") == stored_records(tmp_path / "local")
    assert not gcs.names("set/_work")


@pytest.mark.parametrize("runner", ["dask", "every_task_twice"])
def test_any_runner_updates_to_the_same_bytes(src, tmp_path, runner, request):
    options = {**OPTIONS, "stratify": True, "update": True}
    grown = shutil.copytree(src, tmp_path / "photos")
    shard_images(grown, tmp_path / "local", **options)
    shutil.copytree(tmp_path / "local", tmp_path / "other")
    (make_classes(grown, emus=2) / "cats/1.jpg").rename(grown / "dogs/was_a_cat.jpg")
    (grown / "cats/2.jpg").unlink()
    twice = ["--direct_runner_bundle_repeat=1"]
    beam_args = request.getfixturevalue("dask_args") if runner == "dask" else twice

    local = shard_images(grown, tmp_path / "local", **options)
    other = shard_images(grown, tmp_path / "other", beam_args=beam_args, **options)

    assert contents_of(tmp_path / "other") == contents_of(tmp_path / "local")
    assert other.changes == local.changes
    assert (local.changes.added, local.changes.removed, local.changes.changed) == (2, 1, 1)


def test_an_error_on_a_dask_worker_arrives_as_a_plain_message(src, tmp_path, dask_args):
    result = run("shard", "images", src, tmp_path, "--max-rejects", 0, "--", *dask_args)

    assert result.exit_code == 1
    assert result.stderr.endswith("or raise --max-rejects.\n")


@pytest.mark.parametrize(
    "beam_args",
    [
        ["--direct_num_workers=2", "--direct_running_mode=multi_threading"],
        ["--direct_runner_bundle_repeat=1"],
    ],
    ids=["beams_own_workers", "every_task_twice"],
)
def test_other_ways_to_run_write_the_same_bytes(src, tmp_path, beam_args):
    shard_images(src, tmp_path / "plain", **OPTIONS)

    summary = shard_images(src, tmp_path / "other", beam_args=beam_args, **OPTIONS)

    assert contents_of(tmp_path / "other") == contents_of(tmp_path / "plain")
    assert (summary.written, summary.rejected_by_reason) == (39, {"duplicate": 1, "empty": 1})


def test_the_graph_is_the_same_size_for_10_files_and_for_100_000(tmp_path):
    def graph_bytes(folder, count):
        for label in range(10):
            (folder / str(label)).mkdir(parents=True)
        first = make_files(folder, [f"{label}/0.jpg" for label in range(10)])
        for n in range(10, count):
            (folder / f"{n % 10}/{n}.jpg").hardlink_to(first / f"{n % 10}/0.jpg")
        pipeline = beam.Pipeline("FnApiRunner", PipelineOptions([]))
        _ = pipeline | ListImages(folder) | WriteImageShards(tmp_path / "out")
        return pipeline.to_runner_api().ByteSize()

    few, many = graph_bytes(tmp_path / "a", 10), graph_bytes(tmp_path / "b", 100_000)

    assert many == pytest.approx(few, rel=0.02)  # Beam's ids vary in length.
    assert many < 200_000


def test_no_element_holds_the_bytes_of_images(tmp_path, monkeypatch):
    from apache_beam.runners.portability.fn_api_runner.execution import GroupingBuffer

    src = make_files(tmp_path / "photos", ["a/0.jpg"])
    make_files(src, {f"a/{n}.jpg": (src / "a/0.jpg").read_bytes() + bytes(10**6) for n in range(9)})
    append, shuffled = GroupingBuffer.append, []
    monkeypatch.setattr(
        GroupingBuffer, "append", lambda self, data: (shuffled.append(data), append(self, data))
    )

    summary = shard_images(src, tmp_path / "out", keep_metadata=True)

    assert summary.splits["train"].num_bytes > 9 * 10**6
    assert 0 < sum(map(len, shuffled)) < 50_000


def test_the_example_feeds_our_transform_from_a_source_of_its_own(src, tmp_path, capsys):
    rows = [{"file": f"{src}/cats/{n}.jpg", "species": "cat", "stars": n} for n in range(6)]
    rows.append({"file": f"{src}/gone.jpg", "species": "owl", "stars": 5})
    (tmp_path / "c.jsonl").write_text("\n".join(map(json.dumps, [*rows, rows[5]])))

    runpy.run_path(str(EXAMPLE))["main"](str(tmp_path / "c.jsonl"), tmp_path / "out")

    assert capsys.readouterr().out == "3 written, 1 rejected\n"
    assert set(stored(tmp_path / "out")) == {row["file"] for row in rows[3:6]}
    assert reject_reasons(tmp_path / "out") == {f"{src}/gone.jpg": "missing"}


def test_two_different_images_with_one_id_are_refused(src, tmp_path):
    images = [SourceImage(id="same", path=f"{src}/cats/{n}.jpg") for n in range(2)]

    with pytest.raises(DataError, match="same: two images have this id"):
        run_sharding(beam.Create(images), tmp_path, ShardOptions())


def test_a_loader_of_the_users_own_reaches_the_writing_processes(tmp_path):
    images = [SourceImage(id=str(n), path="none", label="a", size=4, offset=n) for n in range(9)]
    loader = Loader(load=lambda image: np.full((2, 2, 1), image.offset, np.uint8), channels=1)
    options = ShardOptions(encoding="raw", min_shards=2, workers=8)

    run_sharding(beam.Create(images), tmp_path, options, loader=loader)

    pixels = {int(record["id"]): record["image"] for _, record in stored_records(tmp_path)}
    assert pixels == {n: bytes([n] * 4) for n in range(9)}
    assert manifest_of(tmp_path).image.channels == 1
