import gzip
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pyarrow.parquet
import pytest

from pipelines import Loader, ShardOptions, SourceImage, shard_images, shard_parquet
from pipelines.job.encoder import ImageEncoder
from pipelines.shard import run_sharding
from pipelines.writing.shard_writer import ShardWriter
from tests.support.archives import make_archive
from tests.support.buckets import objects_in
from tests.support.cli import run, run_json
from tests.support.sharding import (
    contents_of,
    make_classes,
    make_files,
    manifest_of,
    photo,
    reject_reasons,
    shard_table,
    stored,
    stored_lists,
    stored_records,
    with_comment,
)
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.format.manifest import Changes

OPTIONS = {"val_fraction": 0.3, "shard_size": 6000}


@pytest.fixture
def src(tmp_path):
    return make_classes(tmp_path / "photos", cats=20, dogs=20)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def decoded(monkeypatch):
    """The files that have been decoded since it was last cleared."""
    seen, normalise = set(), ImageEncoder.normalise
    monkeypatch.setattr(
        ImageEncoder, "normalise", lambda self, data: seen.add(data) or normalise(self, data)
    )
    return seen


def update(src, out, **options):
    return shard_images(src, out, update=True, **OPTIONS | options)


def inodes(folder):
    return {path.stat().st_ino for path in folder.glob("*.tfrecord-*")}


def records_by_id(folder):
    return {id: record | {"split": None} for id, record in stored_lists(folder).items()}


def test_an_update_decodes_only_what_is_new_and_gives_a_fresh_writes_records(src, out, decoded):
    options = {"resize": 16, "shard_size": 3000}
    update(src, out, **options)
    before, files = stored(out), inodes(out)
    make_files(src, {"emus/0.jpg": photo(1), "cats/1.jpg": photo(2)})
    (src / "cats/2.jpg").unlink()
    (src / "cats/3.jpg").rename(src / "dogs/was_a_cat.jpg")
    os.utime(src / "cats/4.jpg", (0, 0))
    untouched = contents_of(out)
    decoded.clear()

    forecast = update(src, out, dry_run=True, **options)
    assert contents_of(out) == untouched
    summary = update(src, out, **options)

    assert decoded == {photo(1), photo(2)}
    expected = Changes(added=1, removed=1, changed=2, new_classes=("emus",))
    assert summary.changes == forecast.changes == expected
    assert summary.shards_reused == forecast.shards_reused == len(files & inodes(out)) > 0
    assert stored(out)["dogs/was_a_cat.jpg"] == (before["cats/3.jpg"][0], "dogs")
    shard_images(src, out.with_name("fresh"), **OPTIONS | options)
    assert records_by_id(out) == records_by_id(out.with_name("fresh"))


def test_tfds_opens_an_updated_dataset_whose_new_class_comes_last(src, out):
    tfds = pytest.importorskip("tensorflow_datasets")
    update(src, out)

    update(make_classes(src, ants=2), out)

    builder = tfds.builder_from_directory(out)
    assert builder.info.features["label"].names == ["cats", "dogs", "ants"]
    examples = builder.as_dataset(split="all").as_numpy_iterator()
    labels = {example["id"].decode(): example["label"] for example in examples}
    assert labels == {id: record["label"][0] for id, record in stored_lists(out).items()}


def test_the_command_says_what_changes(src, out):
    command = "shard", "images", src, out, "--min-shards", 4
    assert "changes" not in run_json(*command)
    make_classes(src, emus=1)

    assert "add --update" in run(*command).stderr
    text = run(*command, "--update", "--dry-run").stdout
    result = run_json(*command, "--update")

    assert "1 image added, 0 removed, 0 changed; 1 new class (emus)" in text
    assert result["changes"] == {"added": 1, "removed": 0, "changed": 0, "new_classes": ["emus"]}
    assert result["shards_reused"] == 4
    assert "is up to date" in run(*command, "--update").stdout
    assert "uneven" not in run("verify", out).output


def test_with_nothing_to_do_nothing_is_read_or_written(src, out, decoded):
    make_files(src, {"cats/cut.jpg": photo(0)[:-200]})
    assert update(src, out).changes == Changes(added=40, new_classes=("cats", "dogs"))
    before = contents_of(out)
    decoded.clear()

    summary = update(src, out)

    assert (summary.unchanged, summary.changes, decoded) == (True, Changes(), set())
    assert contents_of(out) == before
    assert shard_images(src, out, **OPTIONS).unchanged


def test_files_that_go_bad_or_are_mended_are_accounted_for(src, out):
    update(make_files(src, {"cats/bad.jpg": b""}), out)
    make_files(src, {"cats/bad.jpg": photo(0), "cats/0.jpg": photo(1)[:-200], "cats/x.jpg": b"?"})

    assert update(src, out).changes == Changes(added=1, removed=1)
    assert reject_reasons(out).keys() == {"cats/0.jpg", "cats/x.jpg"}


def test_an_image_that_the_source_moves_follows_it_with_a_warning(tmp_path, out):
    src = tmp_path / "photos"
    make_classes(src / "train", cats=6, dogs=6)
    make_files(src, ["test/cats/0.jpg", "test/dogs/0.jpg"])
    update(src, out)
    drawn = stored(out)["train/cats/5.jpg"][0]
    (src / "train/cats/5.jpg").rename(src / "test/cats/5.jpg")

    warnings = "".join(update(src, out).warnings)

    assert f"1 image to another split, such as test/cats/5.jpg from {drawn} to test" in warnings
    assert stored(out)["test/cats/5.jpg"][0] == "test"


def test_a_copy_of_an_image_joins_its_split(src, out):
    update(src, out)
    shutil.copytree(src / "cats", src / "cats/copies")

    assert update(src, out).changes == Changes(added=20)

    places = stored(out)
    assert all(places[f"cats/{n}.jpg"] == places[f"cats/copies/{n}.jpg"] for n in range(20))


def test_images_that_come_one_by_one_leave_even_folds_and_no_pile_of_shards(tmp_path, out):
    src, options = tmp_path / "photos", {"folds": 2, "stratify": True, "shard_size": 8000}

    for count in range(14, 21):
        shard_images(
            make_files(src, [f"a/{n}.jpg" for n in range(count)]), out, update=True, **options
        )

    assert Counter(split for split, _ in stored(out).values()) == {"fold0": 10, "fold1": 10}
    small = Counter(shard.split for shard in manifest_of(out).shards if shard.num_bytes < 4000)
    assert max(small.values(), default=0) <= 1


def test_a_large_new_class_is_mixed_with_old_images(tmp_path, out, decoded):
    src, options = make_classes(tmp_path / "photos", a=300, b=300), {"shard_size": 120_000}
    shard_images(src, out, **options)
    make_files(src, [f"c/{n}.jpg" for n in range(80)])
    decoded.clear()

    summary = shard_images(src, out, update=True, **options)

    ids = iter(record["id"] for _, record in stored_records(out))
    for shard in manifest_of(out).shards:
        kinds = bytes(next(ids)[0] for _ in range(shard.num_records))
        assert kinds.count(b"c") < len(kinds) / 2
        assert b"ccc" not in kinds
    assert summary.shards_reused >= 3
    assert len(decoded) == 80


def test_numbers_and_columns_follow_the_table_and_categories_keep_their_numbers(tmp_path, decoded):
    options = {"task": "regression", "columns": ["site", "age"], "update": True, "min_shards": 3}
    rows = "path,label,site,age\n0.jpg,0.1,north,30\n1.jpg,0.2,south,31\n"
    shard_table(tmp_path, rows + "2.jpg,0.3,north,32\n", **options)
    decoded.clear()

    relabelled = shard_table(tmp_path, rows + "2.jpg,0.5,east,32\n", **options)
    widened = shard_table(tmp_path, rows + "2.jpg,0.5,east,\n", **options)

    assert (relabelled.changes, relabelled.shards_reused) == (Changes(changed=1), 2)
    assert widened.columns["site"].categories == ("north", "south", "east")
    assert "The column 'age' was int64" in "".join(widened.warnings)
    records = stored_lists(tmp_path / "out")
    assert (records["2.jpg"]["label"], records["2.jpg"]["site"]) == ([0.5], [2])
    assert repr(records["0.jpg"]["age"]) == "[30.0]"
    assert not decoded


@pytest.mark.parametrize("resize", [None, 16])
def test_the_first_update_of_an_older_dataset_matches_by_id_then_by_stored_bytes(
    src, out, resize, decoded
):
    update(src, out, resize=resize)
    next(out.glob("origins-*")).unlink()
    before = stored(out)
    (src / "cats").rename(src / "lions")
    make_files(src, {"dogs/0.jpg": photo(0)})

    assert update(src, out, resize=resize).changes == Changes(changed=21, new_classes=("lions",))

    splits = {id.replace("lions", "cats"): split for id, (split, _) in stored(out).items()}
    assert splits == {id: split for id, (split, _) in before.items()}
    (src / "lions/0.jpg").rename(src / "lions/first.jpg")
    decoded.clear()
    assert (update(src, out, resize=resize).changes, decoded) == (Changes(changed=1), set())


def test_lost_and_damaged_records_are_made_again_in_their_splits(src, out):
    update(src, out)
    (src / "cats").rename(src / "lions")
    update(src, out)
    before, (lost, damaged, *_) = stored_lists(out), manifest_of(out).shards
    (out / lost.name).unlink()
    data = (out / damaged.name).read_bytes()
    (out / damaged.name).write_bytes(data[:500] + bytes(9) + data[509:])
    removed = next(id for id in before if id.encode() in data[2000:])
    (src / removed).unlink()

    assert update(src, out).changes == Changes(removed=1)

    assert stored_lists(out) | {removed: before[removed]} == before


@pytest.mark.parametrize("damage", [lambda data: data[:-5], lambda data: b"", bytes.swapcase])
def test_a_damaged_side_file_is_refused_with_a_fix_that_works(src, out, damage):
    update(src, out)
    (origins,) = out.glob("origins-*")
    origins.write_bytes(damage(origins.read_bytes()))

    with pytest.raises(DataError, match=r"origins-.*is damaged.*or delete it"):
        update(src, out)
    origins.unlink()

    assert update(src, out).changes == Changes()


def test_other_options_and_a_damaged_manifest_are_refused_even_with_overwrite(src, out):
    update(src, out, resize=16)

    with pytest.raises(
        OptionError, match=r"--resize 16x16, --seed 0, and .* no --resize, --seed 1"
    ):
        update(src, out, seed=1, overwrite=True)
    (out / "manifest.json").write_text("{")
    with pytest.raises(DataError, match=r"manifest.json: it is damaged"):
        update(src, out, resize=16, overwrite=True)


def test_a_forgotten_flag_costs_nothing(tmp_path):
    table, flat = "path,label,age,patient\n0.jpg,a,1,x\n1.jpg,b,2,y\n", tmp_path / "flat"
    shard_table(flat, table, columns=["age"], labels={"group_column": "patient"})
    before = contents_of(flat / "out")

    for loss, job in {
        "every label": lambda: shard_images(flat / "photos", flat / "out", update=True),
        "every image's class": lambda: shard_table(
            flat, table.replace(",a,", ",0,").replace(",b,", ",1,"), update=True
        ),
        "the columns age": lambda: shard_table(flat, table, update=True),
        "its groups": lambda: shard_table(flat, table, update=True, columns=["age"]),
    }.items():
        with pytest.raises(DataError, match=f"would lose {loss}"):
            job()
        assert contents_of(flat / "out") == before

    assert not shard_table(flat, table, update=True, overwrite=True).columns


def test_other_images_under_the_same_ids_are_refused_and_can_be_undone(tmp_path, src, out):
    update(src, out)
    before = stored(out)
    other = make_files(tmp_path / "other", {id: photo(n) for n, id in enumerate(before)})

    with pytest.raises(DataError, match="remove every image, and put others under the same ids"):
        update(other, out)
    update(other, out, allow_removals=True)
    update(src, out, allow_removals=True)

    assert stored(out) == before


@pytest.mark.parametrize(
    ("gone", "loss"),
    [
        ("test/*/*", "the whole split test"),
        ("train/emus/*", "every image of the class emus"),
        ("train/cats/1?.jpg", "10 of the dataset's 44 images"),
        ("../disk/more", "what lay behind train/cats/more, which is now a broken link"),
        ("../disk/one.jpg", "what lay behind train/cats/one.jpg, which"),
    ],
)
def test_a_large_or_telling_removal_needs_a_flag(tmp_path, out, gone, loss):
    src = make_classes(tmp_path / "photos/train", cats=20, dogs=20, emus=1).parent
    make_files(src, ["test/cats/0.jpg"])
    disk = make_files(tmp_path / "disk", ["more/0.jpg", "one.jpg"])
    for name in ("more", "one.jpg", "never_there.txt"):
        (src / "train/cats" / name).symlink_to(disk / name)
    shard_images(src, out)
    before = contents_of(out)
    for number, path in enumerate(list(src.glob(gone))):
        path.rename(tmp_path / str(number))

    with pytest.raises(DataError, match=f"would remove {loss}.*add --allow-removals"):
        shard_images(src, out, update=True, overwrite=True)

    assert contents_of(out) == before
    assert shard_images(src, out, update=True, allow_removals=True).changes.removed == number + 1


def as_version_1(out):
    """Rewrites the origins without the hashes of the contents."""
    (path,) = out.glob("origins-*")
    lines = [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]
    for line in lines:
        del line["version"]
        line["examples"] = [values[:4] + values[5:] for values in line["examples"]]
    path.write_bytes(gzip.compress("".join(json.dumps(line) + "\n" for line in lines).encode()))


@pytest.mark.parametrize(("resize", "is_older"), [(None, False), (None, True), (16, True)])
def test_an_image_that_is_renamed_and_retagged_keeps_its_split(tmp_path, out, resize, is_older):
    options = {"resize": resize, "keep_metadata": is_older}  # Older copies are whole files.
    files = {f"{'ab'[n % 2]}/{n}.jpg": with_comment(photo(n), b"old") for n in range(20)}
    update(make_files(tmp_path / "before", files), out, **options)
    before = stored(out)
    if is_older:
        as_version_1(out)
    if is_older and resize:  # Only the sources can tell what they hold without their metadata.
        assert update(tmp_path / "before", out, **options).changes == Changes()
    edited = {f"{id}.jpg": data.replace(b"old", b"new", 1) for id, data in files.items()}

    summary = update(make_files(tmp_path / "after", edited), out, **options)

    assert summary.changes == Changes(changed=20)
    assert stored(out) == {f"{id}.jpg": place for id, place in before.items()}


def test_an_older_datasets_images_do_not_move_because_a_column_is_now_read(tmp_path):
    table = "file,label,is_valid\n" + "".join(f"{n}.jpg,{'ab'[n % 2]},{n > 3}\n" for n in range(6))
    unused, out = {"split_column": ""}, tmp_path / "out"
    shard_table(tmp_path, table, labels=unused)
    as_version_1(out)
    before = stored(out)

    with pytest.raises(DataError, match=r"from train to validation.*--split-column ''"):
        shard_table(tmp_path, table, update=True)

    shard_table(tmp_path, table, labels=unused, update=True)
    assert stored(out) == before


def test_an_update_that_blanks_many_labels_is_refused(tmp_path):
    shard_table(tmp_path, "file,label\n1.jpg,a\n2.jpg,b\n3.jpg,a\n4.jpg,b\n")

    with pytest.raises(DataError, match="would lose 2 of its 4 labels"):
        shard_table(tmp_path, "file,label\n1.jpg,a\n2.jpg,b\n3.jpg,\n4.jpg,\n", update=True)


def test_after_a_stopped_update_the_advice_is_not_just_to_draw_anew(src, out, monkeypatch):
    def fail(*_):
        raise DataError("Stopped.")

    update(src, out)
    monkeypatch.setattr(ShardWriter, "write", fail)
    with pytest.raises(DataError, match="Stopped"):
        update(make_files(src, ["cats/new.jpg"]), out)

    with pytest.raises(DataError, match="keep the splits, add --update"):
        shard_images(src, out, **OPTIONS)


def test_too_many_rejects_leave_the_old_dataset_and_no_obstacle(src, out):
    update(src, out)
    before = stored(out)

    with pytest.raises(DataError, match="over the limit"):
        update(make_files(src, {"cats/0.jpg": b""}), out, max_rejects=0)

    assert stored(out) == before
    assert update(make_files(src, ["cats/0.jpg"]), out).changes == Changes()
    assert run_json("verify", out)["ok"]


def test_an_update_stops_if_another_job_replaces_its_base(src, out, monkeypatch):
    from pipelines.updating import update_plan

    update(src, out)
    other = out.with_name("other")
    shard_images(src, other, seed=1)

    def replace_base(_layout):
        shutil.rmtree(out)
        shutil.copytree(other, out)

    monkeypatch.setattr(update_plan, "check_shard_count", replace_base)
    with pytest.raises(DataError, match="another job has just replaced"):
        update(make_classes(src, emus=1), out)

    assert contents_of(out) == contents_of(other)


def test_an_update_killed_before_any_one_of_its_writes_or_deletes_resumes(tmp_path, out):
    src, runs = make_classes(tmp_path / "photos", cats=3, dogs=3), tmp_path / "runs"
    options = {"min_shards": 2, "update": True}
    shard_images(src, out, **options)
    old = stored(out)
    (src / "cats/0.jpg").rename(src / "dogs/9.jpg")
    killer = [sys.executable, "-m", "tests.pipelines.writing.killer"]
    subprocess.run(
        [*killer, src, out, runs, json.dumps(options), "3"],
        check=True,
        cwd=Path(__file__).parents[3],
    )
    assert shard_images(src, out, **options).shards_reused == 1
    published = set()

    for dest in runs.iterdir():
        assert stored(dest) in (old, stored(out))
        published.add(stored(dest) != old)
        shard_images(src, dest, **options)
        assert contents_of(dest) == contents_of(out)

    assert published == {False, True}


@pytest.mark.parametrize("name", ["v2.zip", "v2.tar.gz"])
def test_an_archive_can_take_the_folders_place(src, out, tmp_path, name, decoded):
    update(src, out)
    files = {id: data for id, data in contents_of(src).items() if data}
    archive = make_archive(tmp_path / name, {"cats/new.jpg": photo(0), **files})

    assert update(archive, out, dry_run=True).changes == Changes(added=1)
    decoded.clear()
    assert update(archive, out).changes == Changes(added=1)

    assert (decoded, manifest_of(out).name) == ({photo(0)}, "photos")
    assert not (out / "_work").exists()


def test_rows_that_shift_in_parquet_keep_their_splits_though_not_their_ids(tmp_path, out, decoded):
    def shard(numbers):
        rows = [{"image": {"bytes": photo(n)}, "label": "ab"[n % 2]} for n in numbers]
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "train.parquet")
        shard_parquet(tmp_path / "train.parquet", out, update=True, **OPTIONS)
        return {record["image"]: split for split, record in stored_records(out)}

    before = shard(range(20))
    decoded.clear()

    after = shard([20, 21, *range(1, 20)])

    assert after.keys() - before.keys() == decoded == {photo(20), photo(21)}
    assert before.items() - after.items() == {(photo(0), before[photo(0)])}


def test_a_loader_is_trusted_only_while_it_has_the_same_version(out):
    import apache_beam as beam

    images = [SourceImage(id=str(n), path="", label="a", size=1, version="1") for n in range(3)]

    def changed_by(version, second):
        loader = Loader(load=lambda im: photo(second if im.id == "1" else 0), version=version)
        summary = run_sharding(beam.Create(images), out, ShardOptions(update=True), loader=loader)
        return summary.changes.changed

    runs = [("1", 1), ("1", 2), ("2", 2), (None, 3), (None, 4)]
    assert [changed_by(*settings) for settings in runs] == [0, 0, 1, 1, 1]


def test_in_a_bucket_kept_shards_are_copied_there_and_never_fetched(src, out, gcs):
    update(src, out)
    dest = gcs.upload(out, "set")
    (src / "cats/0.jpg").rename(src / "dogs/was_a_cat.jpg")
    gcs.server.reset()

    summary = update(src, dest)

    update(src, out)
    assert objects_in(gcs, "set") == contents_of(out)
    on_shards = [r for r in gcs.server.requests if ".tfrecord-" in r.name and "_work" not in r.name]
    uploads, reads = ({r.name for r in on_shards if r.kind == kind} for kind in ("upload", "read"))
    assert len(uploads) == summary.shards - summary.shards_reused <= 2
    assert 1 <= len(reads) <= 2 < summary.shards_reused
