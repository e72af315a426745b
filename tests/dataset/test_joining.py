import pickle
import shutil

import numpy as np
import pytest

from tests.support.checking import (
    labelled,
    photo,
    refusal,
    shards_of,
    verdict,
    write_records,
    write_tfds_folder,
)
from tests.support.cli import run_json
from tests.support.datasets import named
from tfrecord_kit.dataset.opening import open_stored
from tfrecord_kit.dataset.origins import image_hashes
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.index import SHARD
from tfrecord_kit.format.manifest import find_manifest
from tfrecord_kit.format.naming import origins_name
from tfrecord_kit.format.origins import Origin, OriginsLine, encode_line

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def adopted(folder, records, *options):
    write_records(folder / "train.tfrec", records)
    run_json("adopt", folder, *options)
    return folder


def maps(data):
    """Each folder's label map."""
    return {shard.path.split("/")[-2]: shard.label_map for shard in data.shards}


@pytest.fixture
def weeks(tmp_path):
    return named(tmp_path / "week1", "bd"), named(tmp_path / "week2", "abcd", {"train": [8]})


def test_the_first_dataset_keeps_its_numbers_and_new_classes_come_last(weeks):
    forward, backward = open_stored(weeks), open_stored(weeks[::-1])

    assert (forward.classes, backward.classes) == (tuple("bdac"), tuple("abcd"))
    assert maps(forward) == {"week1": None, "week2": (2, 0, 3, 1)}
    assert maps(backward) == {"week1": (1, 3), "week2": None}
    assert forward.split_counts["train"].class_counts == (7, 6, 2, 2)
    assert pickle.loads(pickle.dumps(forward)).shards == forward.shards


def test_a_list_keeps_what_fixes_the_order_and_the_pixels_of_its_files(tmp_path):
    folders = [named(tmp_path / f"d{n}", "ab", {"train": [n, 9]}, channels=1) for n in (7, 2)]
    data = open_stored(folders)
    for folder in folders:
        (folder / "manifest.json").unlink()
    files = open_stored(folders)

    assert (data.joined, files.joined) == (True, False)
    assert [(s.path, s.split) for s in data.shards] == [(s.path, s.split) for s in files.shards]
    for name in ("root", "build", "splits", "sampled_record_bytes", "usual_size"):
        assert getattr(data, name) == getattr(files, name)
    assert data.schema.keys == files.schema.keys
    for name in ("encoding", "channels", "size"):
        assert getattr(data.schema.image, name) == getattr(files.schema.image, name)


def test_the_joined_index_has_each_shards_blocks_under_its_new_number(weeks):
    data, first, second = open_stored(weeks[::-1]), *map(open_stored, weeks)
    later = second.index.copy()
    later[:, SHARD] += len(first.shards)

    assert [shard.num_records for shard in data.shards] == [5, 4, 3, 8]
    np.testing.assert_array_equal(data.index, np.concatenate([first.index, later]))


def test_a_lost_index_is_named_and_the_list_still_streams(weeks):
    next(weeks[1].glob("*.npy")).unlink()

    with pytest.warns(UserWarning, match="the index is missing"):
        assert open_stored(weeks).index is None


def test_a_list_of_one_and_the_same_dataset_twice_hold_each_shard_once(weeks):
    for folders in ([weeks[0]], [weeks[0], weeks[0] / "manifest.json"]):
        data = open_stored(folders)

        assert (data.classes, len(data.shards), data.joined) == (tuple("bd"), 3, True)


def test_a_copy_of_a_dataset_is_refused(weeks, tmp_path):
    with pytest.raises(DataError, match="week1 has the same shard"):
        open_stored([weeks[0], shutil.copytree(weeks[0], tmp_path / "backup")])


def test_shards_that_a_manifest_does_not_list_are_left_out_with_a_warning(weeks):
    write_records(weeks[0] / "tiny-train.tfrecord-00001-of-00007-ffffffff", labelled([1]))

    with pytest.warns(UserWarning, match="Left out 1 stray shard"):
        assert open_stored(weeks).split_counts["train"].num_examples == 17


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: shards_of(folder)[0].unlink(), "the shard is missing"),
        (lambda folder: shards_of(folder)[0].write_bytes(b"cut"), "the shard has 3 bytes"),
        (lambda folder: (folder / "manifest.json").write_text("{"), "cut off"),
    ],
)
def test_a_damaged_dataset_in_a_list_is_refused(weeks, spoil, message):
    spoil(weeks[1])

    with pytest.raises(DataError, match=f"week2.*{message}"):
        open_stored(weeks)


def test_raw_datasets_of_one_shape_are_joined(tmp_path):
    options = {"encoding": "raw", "channels": 1, "size": (4, 6)}
    data = open_stored(
        [named(tmp_path / n, n, {"train": [len(n)]}, **options) for n in ("b", "ab")]
    )

    assert (data.schema.image.encoding, data.schema.image.channels, data.usual_size) == (
        "raw",
        1,
        (4, 6),
    )
    assert data.classes == ("b", "a")


@pytest.mark.parametrize(
    ("other", "difference"),
    [
        ({"encoding": "raw", "size": (8, 8)}, "raw pixels of 8x8x3"),
        ({"encoding": "raw", "channels": 1}, "raw pixels of 16x16x1"),
        ({"encoding": "png"}, "JPEG or PNG files"),
    ],
)
def test_raw_pixels_are_not_joined_with_anything_else(tmp_path, other, difference):
    folders = [named(tmp_path / "a", "xy", encoding="raw"), named(tmp_path / "b", "xy", **other)]

    with pytest.raises(DataError, match=f"can't be joined.* 16x16x3, .* {difference}"):
        open_stored(folders)


def test_datasets_with_other_keys_are_refused(weeks, tmp_path):
    theirs = adopted(tmp_path / "theirs", [{"image": photo(0), "class": 0}])

    with pytest.raises(DataError, match=r"label key is label, .* label key is class"):
        open_stored([weeks[0], theirs])


def test_another_feature_is_read_as_it_is_stored(weeks):
    data = open_stored(weeks, label_key="height")

    assert (data.schema.keys.label, data.classes) == ("height", ())
    assert maps(data) == {"week1": None, "week2": None}


def test_a_tfds_directory_is_joined_by_its_class_names(tmp_path):
    folders = [named(tmp_path / "ours", ["fish", "newt"]), write_tfds_folder(tmp_path / "tfds")]

    data = open_stored(folders)

    assert data.classes == ("fish", "newt", "cat", "dog")
    assert maps(data) == {"ours": None, "tfds": (2, 3, 0)}
    assert ([shard.num_records for shard in data.shards], data.index) == ([5, 4, 3, 6, 4], None)


def test_records_adopted_elsewhere_and_unlabelled_ones_are_counted(weeks, tmp_path):
    write_records(tmp_path / "far/train.tfrec", [{"image": photo(0)}] * 2)
    run_json("adopt", tmp_path / "far", "--out", tmp_path / "index")

    data = open_stored([tmp_path / "index", weeks[0]])

    assert (data.classes, data.schema.keys.label) == (tuple("bd"), "label")
    assert (data.unlabelled("train"), data.unlabelled("validation")) == (2, 0)


def test_one_dataset_that_is_sorted_by_class_marks_the_list(tmp_path):
    by_class = adopted(tmp_path / "a", labelled([0] * 30 + [1] * 30))

    assert open_stored([adopted(tmp_path / "b", labelled(range(3))), by_class]).sorted_by_class


@pytest.mark.parametrize("is_adopted", [False, True])
def test_labels_with_no_names_are_not_joined_with_named_ones(weeks, tmp_path, is_adopted):
    numbers = write_records(tmp_path / "extra/train.tfrec", labelled(range(2))).parent
    if is_adopted:
        run_json("adopt", numbers)

    with pytest.raises(DataError, match=r"no class names.*0 is 'b', 1 is 'd'.*adopt --classes"):
        open_stored([weeks[0], numbers])
    (tmp_path / "names.txt").write_text("d\nb\n")
    run_json("adopt", numbers, "--classes", tmp_path / "names.txt")
    assert maps(open_stored([weeks[0], numbers]))["extra"] == (1, 0)


def with_origins(folder, sources, size=16):
    """A dataset whose train and validation splits come from these numbered sources."""
    counts = {split: [len(numbers)] for split, numbers in sources.items()}
    manifest = find_manifest(str(named(folder, "ab", counts, size=(size, size))))
    with open(folder / origins_name(manifest.build), "wb") as stream:
        for shard in manifest.shards:
            examples = [
                Origin(f"{n}.png", None, None, n, n, image_hash=n * 1000 + size, height=size)
                for n in sources[shard.split]
            ]
            stream.write(encode_line(OriginsLine(shard.crc32c, None, examples, [], [])))
    return folder


def test_datasets_with_one_image_in_two_splits_are_refused_however_they_are_named(tmp_path):
    first = with_origins(tmp_path / "in/a", {"train": [1, 2], "validation": [3]})
    second = with_origins(tmp_path / "in/b", {"train": [4, 5, 6], "validation": [7, 2]})
    cause = r"first one's split 'train' \(2.png\) and in the second one's 'validation'"

    for where in ([first, second], tmp_path / "in", f"{tmp_path}/in/*/*.tfrecord*"):
        with pytest.raises(DataError, match=cause):
            open_stored(where)
    assert "can't be joined" in refusal("adopt", tmp_path / "in")
    assert "can't be joined" in refusal("repair", tmp_path / "in", tmp_path / "copy")
    assert open_stored(f"{tmp_path}/in/*/*-train.*").splits == ("train",)


def test_datasets_that_share_an_image_within_a_split_are_joined_only_at_one_size(tmp_path):
    first = with_origins(tmp_path / "a", {"train": [1, 2], "validation": [3]})
    sources = {"train": [2, 4, 5], "validation": [3, 6]}

    joined = open_stored([first, with_origins(tmp_path / "b", sources)])

    assert image_hashes(joined)["validation"][:, 0].tolist() == [3, 3, 6]
    with pytest.raises(DataError, match="same images at different sizes"):
        open_stored([first, with_origins(tmp_path / "c", sources, size=8)])


def test_a_damaged_origins_file_stops_a_join_until_it_is_deleted(weeks, tmp_path):
    third = with_origins(tmp_path / "a", {"train": [1, 2]})
    path = next(third.glob("origins-*"))
    path.write_bytes(path.read_bytes()[:-9])

    with pytest.raises(DataError, match=r"origins-.*damaged.*delete it"):
        open_stored([weeks[0], third])
    path.unlink()
    assert open_stored([weeks[0], third]).joined


def test_a_parent_folder_a_glob_and_a_list_of_shards_match_classes_too(weeks, tmp_path):
    for where in (tmp_path, f"{tmp_path}/*/*-train.*"):
        assert maps(open_stored(where)) == {"week1": None, "week2": (2, 0, 3, 1)}
    picked = open_stored([shards_of(weeks[1])[0], shards_of(weeks[0])[1]])

    assert maps(picked) == {"week1": (1, 3), "week2": None}
    assert picked.split_counts == {}


def test_a_glob_within_one_dataset_stays_a_pick_of_files(weeks):
    assert not open_stored(f"{weeks[0]}/*-train.*").joined


def test_the_checkers_do_not_pass_over_conflicting_label_numbers(weeks, tmp_path):
    conflict = "week2: its classes have other numbers"

    assert conflict in refusal("adopt", tmp_path)
    assert any(conflict in warning for warning in verdict(tmp_path, "--quick")["warnings"])
    assert not (tmp_path / "manifest.json").exists()
