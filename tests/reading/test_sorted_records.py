"""Other people's records that are sorted by class, and larger than a window."""

from itertools import islice

import pytest

from tests.support.checking import photo, write_records
from tests.support.cli import run_json
from tfrecord_kit import Host, Shuffle, TfrecordKitError, open_dataset

PHOTO, COUNT, BATCH = photo(0), 640, 32
SORTED = [{"image": PHOTO, "label": 2 * n // COUNT, "id": b"%d" % n} for n in range(COUNT)]
SMALL_WINDOW = Shuffle(window_bytes=COUNT * len(PHOTO) // 8)


def epoch(where, steps=COUNT // BATCH, **options):
    options = {"batch_size": BATCH, "shuffle": SMALL_WINDOW, "with_ids": True} | options
    batches = islice(open_dataset(where).train_arrays(**options), steps)
    return [(labels.tolist(), list(ids)) for _, labels, ids in batches]


def assert_mixed(batches):
    assert all({*labels} == {0, 1} for labels, _ in batches)
    assert len({id for _, ids in batches for id in ids}) == COUNT


def test_on_a_disk_they_give_the_mixed_batches_that_they_give_once_adopted(tmp_path):
    write_records(tmp_path / "train.tfrec", SORTED)
    write_records(tmp_path / "val.tfrec", SORTED[:3])

    batches, later = epoch(tmp_path), epoch(tmp_path, 1, start_step=7)
    run_json("adopt", tmp_path)

    assert_mixed(batches)
    assert (batches, later) == (epoch(tmp_path), batches[7:8])


def test_a_host_does_not_get_one_class_from_a_file_for_each(tmp_path):
    write_records(tmp_path / "a.tfrec", SORTED[: COUNT // 2])
    write_records(tmp_path / "b.tfrec", SORTED[COUNT // 2 :])

    batches = epoch(tmp_path, 2, batch_size=64, host=Host(index=0, count=2))

    assert [{*labels} for labels, _ in batches] == [{0, 1}] * 2


def test_joined_datasets_of_one_class_each_are_mixed(tmp_path):
    for name, records in (("a", SORTED[:100]), ("b", SORTED[100:320]), ("c", SORTED[320:])):
        run_json("adopt", write_records(tmp_path / name / "train.tfrec", records).parent)

    assert_mixed(epoch(tmp_path))


def test_compressed_ones_are_refused_unless_they_are_cached_or_fit_in_a_window(tmp_path):
    write_records(tmp_path / "train.tfrec.gz", SORTED, "gzip")

    with pytest.raises(TfrecordKitError, match=r"sorted by class.*Decompress.*cache="):
        epoch(tmp_path)
    assert_mixed(epoch(tmp_path, cache="encoded"))
    assert_mixed(epoch(tmp_path, shuffle=Shuffle()))


def test_on_gcs_they_are_refused_until_they_are_adopted(tmp_path, gcs):
    write_records(tmp_path / "train.tfrec", SORTED)
    remote = gcs.upload(tmp_path, "data")

    with pytest.raises(TfrecordKitError, match=r"sorted by class.*Run `tfrk adopt`"):
        epoch(remote)
    run_json("adopt", remote)

    assert_mixed(epoch(remote))


def test_shuffled_records_are_still_streamed(tmp_path):
    mixed = [SORTED[n * 277 % COUNT] for n in range(COUNT)]
    write_records(tmp_path / "train.tfrec", mixed)

    assert_mixed(epoch(tmp_path))
    with pytest.raises(TfrecordKitError, match="start_step needs an index"):
        epoch(tmp_path, start_step=1)


def test_a_cut_file_is_named_before_the_first_batch(tmp_path):
    path = write_records(tmp_path / "train.tfrec", SORTED)
    path.write_bytes(path.read_bytes()[:-5])

    with pytest.raises(TfrecordKitError, match=r"record 639 at byte \d+ is cut off"):
        epoch(tmp_path, 0)
