import numpy as np
import pytest

from pipelines import shard_images
from pipelines.planning.groups import group_key
from tests.support.sharding import make_files, photo, shard_table, stored
from tfrecord_kit.errors import DataError

SPELLINGS = [
    [7, 7.0, np.float32(7), "007", " 7.00", "+7", "7,0", b"7", "\N{FULLWIDTH DIGIT SEVEN}"],
    [0, 0.0, "000"],
    [-7, "-07"],
    [1.5, "01.50"],
    [1.05],
    ["P7", "p7", "P007", "p-07", "P 7", "p_7", "P.7"],
    ["P70"],
    [1000000, "1e+06", "1,000,000"],
    ["1_11", "1-11", "01 11"],
    ["11_1"],
    ["Zo\N{LATIN SMALL LETTER E WITH ACUTE}", "ZOE\N{COMBINING ACUTE ACCENT}"],
    [None, "", " ", float("nan")],
]


def test_a_group_has_one_key_however_it_is_spelled_or_typed():
    keys = [set(map(group_key, spellings)) for spellings in SPELLINGS]

    assert [len(alike) for alike in keys] == [1] * len(SPELLINGS)
    assert len(set.union(*keys)) == len(SPELLINGS)
    assert keys[-1] == {None}


def test_spellings_are_drawn_together_and_no_update_divides_a_group(tmp_path):
    def shard(group_of):
        rows = [f"{n}.jpg,{n % 2},{group_of(n)}" for n in range(24)]
        table, labels = "\n".join(["path,label,patient", *rows]), {"group_column": "patient"}
        shard_table(tmp_path, table, labels=labels, folds=3, update=True)

    shard(lambda n: f"P{n}" if n < 12 else f"p{n - 12:03}")
    folds = [stored(tmp_path / "out")[f"{n}.jpg"][0] for n in range(24)]

    assert folds[:12] == folds[12:]
    assert len(set(folds)) == 3
    with pytest.raises(DataError, match=r"1 group would lie in more .* write it afresh"):
        shard(lambda _: "merged")


@pytest.mark.parametrize("options", [{"val_fraction": 0.5}, {"folds": 3, "stratify": True}])
def test_a_drawn_split_keeps_roboflows_copies_of_a_photo_together(tmp_path, options):
    files = {f"{'ab'[n % 2]}/{n % 12}_jpg.rf.{n:x}.jpg": photo(n) for n in range(48)}

    shard_images(make_files(tmp_path / "photos", files), tmp_path / "out", **options)

    places = {
        (id.partition(".rf.")[0], split) for id, (split, *_) in stored(tmp_path / "out").items()
    }
    assert len(places) == 12
    assert len({split for _, split in places}) > 1
