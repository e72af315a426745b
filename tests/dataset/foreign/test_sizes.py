import pytest

from tests.support.checking import photo, refusal, write_records
from tests.support.cli import run_json
from tfrecord_kit import TfrecordKitError, open_dataset


def at_size(side, numbers, label_of=lambda n: n % 3):
    return [
        {"image": photo(n, size=(side, side)), "label": label_of(n), "id": b"%d" % n}
        for n in numbers
    ]


@pytest.mark.parametrize(
    "name", ["jpeg-{}/train/00.tfrec", "train/{}/00.tfrec", "train-{0}x{0}.tfrec", "train_{}.tfrec"]
)
@pytest.mark.parametrize("order", [1, -1])
def test_the_same_ids_at_two_sizes_are_refused_and_both_places_are_named(tmp_path, name, order):
    write_records(tmp_path / name.format(16), at_size(16, range(20)))
    one = write_records(tmp_path / name.format(24), at_size(24, range(20))[::order])

    with pytest.raises(TfrecordKitError, match=r"16\S* and \S*24\S* hold the same ids"):
        open_dataset(tmp_path)
    assert "hold the same ids" in refusal("adopt", tmp_path)
    assert open_dataset(one).num_examples() == 20


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("b/train.tfrec", at_size(24, range(6, 12))),
        ("b/train.tfrec", at_size(24, range(6), label_of=lambda n: n % 2)),
        ("b/val.tfrec", at_size(24, range(6))),
    ],
    ids=["other ids", "ids that only count", "another split"],
)
def test_different_images_may_have_different_sizes(tmp_path, name, other):
    write_records(tmp_path / "a/train.tfrec", at_size(16, range(6)))
    write_records(tmp_path / name, other)

    data = open_dataset(tmp_path)

    assert data.num_examples(data.splits) == 12


def test_listing_adopted_datasets_says_that_their_images_differ(tmp_path):
    folders = [tmp_path / "a", tmp_path / "b"]
    for folder, side in zip(folders, (16, 24), strict=True):
        write_records(folder / "train.tfrec", at_size(side, range(6)))
        run_json("adopt", folder)

    with pytest.raises(TfrecordKitError, match="open a list of those datasets"):
        open_dataset(tmp_path)
    assert open_dataset(folders).num_examples() == 12


def test_folders_that_are_named_for_two_sizes_are_refused_where_records_have_no_ids(tmp_path):
    for side in (16, 24):
        records = [{"image": photo(0, size=(side, side)), "label": 0}]
        write_records(tmp_path / f"jpeg-{side}x{side}" / "train.tfrec", records)

    with pytest.raises(TfrecordKitError, match=r"16x16 and \S*24x24 are named as one set"):
        open_dataset(tmp_path)
