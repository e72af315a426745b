"""Lists of splits that come with a source, in a folder and in an archive."""

import re
import shutil

import pytest

from pipelines import LabelFile, shard_images
from pipelines.sources.folders import ImageFolder
from pipelines.sources.layout import divide
from tests.support.sharding import make_files, stored
from tfrecord_kit.errors import DataError

IMAGES = [f"images/{name}.jpg" for name in ("pho/1", "pho/2", "hot dog/3", "hot dog/4")]
TRAIN, TEST = "pho/1\nhot dog/3\n", "pho/2\nhot dog/4\n"
DIVIDED = "train test train test"


def source(tmp_path, texts, images=IMAGES):
    texts = {name: text.encode() if isinstance(text, str) else text for name, text in texts.items()}
    return make_files(tmp_path / "food", dict.fromkeys(images) | texts)


def splits(src, images=IMAGES):
    folder = ImageFolder(root=str(src), dest=None)
    tasks = divide(folder, has_label_file=False, classes=None, own_lists=LabelFile(src))
    found = {i.id: i for i in folder.list_images(list(tasks)) if not i.ignored}
    assert {id: i.label for id, i in found.items()} == {id: id.split("/")[-2] for id in images}
    return " ".join(found[id].split or "train" for id in images)


def rows(template, values):
    return "".join(
        template.format(n=n, path=path.removeprefix("images/"), value=value) + "\n"
        for n, (path, value) in enumerate(zip(IMAGES, values.split(), strict=True), start=7)
    )


LISTS = {
    "Food-101": ({"meta/train.txt": TRAIN, "meta/test.txt": TEST}, DIVIDED),
    "MIT Indoor": (
        {"TrainImages.txt": "pho/1.jpg\r\nhot dog/3.jpg", "TestImages.txt": "pho/2.jpg"},
        "train test train unlisted",
    ),
    "CUB": (
        {
            "train_test_split.txt": rows("{n} {value}", "1 0 1 0"),
            "images.txt": rows("{n} {path}", "- - - -"),
        },
        DIVIDED,
    ),
    "only a held-out list": ({"splits/v1/val.txt": TEST}, "train validation train validation"),
    "trainval": (
        {"trainval.txt": TRAIN, "val.txt": "pho/1", "test.txt": TEST},
        "validation test train test",
    ),
    "a split column": ({"splits.csv": "file,split\n" + rows("{path},{value}", DIVIDED)}, DIVIDED),
    "no header": ({"split.tsv": rows("{value}\t{path}", DIVIDED)}, DIVIDED),
    "another machine's": (
        {"test.txt": "C:\\x\\pho\\2.jpg\n/hot dog/4.jpg".encode("utf-16")},
        DIVIDED,
    ),
    "part of a download": ({"train.txt": TRAIN + "pie/9\n", "test.txt": TEST + "pie/8"}, DIVIDED),
    "other texts": (
        {
            "test.txt": 'A "test of, prose\n',
            "val.txt": "",
            "train.csv": b"\0\1\2" * 50,
            "train_log.txt": "1 0.5\n2 0.4\n",
            "dev.txt": "Привет, это проверка".encode("cp1251"),
        },
        "train train train train",
    ),
}


@pytest.mark.parametrize(("texts", "expected"), LISTS.values(), ids=LISTS)
def test_a_sources_lists_give_its_splits(tmp_path, texts, expected):
    assert splits(source(tmp_path, texts)) == expected


def test_a_list_divides_train_and_leaves_other_split_folders_alone(tmp_path):
    images = ["train/a/1.jpg", "train/b/2.jpg", "test/a/1.jpg"]
    src = source(tmp_path, {"test.txt": "1.jpg", "val.txt": "b/2.jpg"}, images)

    assert splits(src, images) == "train validation test"


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"train.txt": TRAIN + TEST, "test.txt": TEST}, "puts images/pho/2.jpg in train, but"),
        ({"split.txt": rows("{path},{value}", "0 1 0 1")}, "doesn't say which are held out"),
        ({"fold1.txt": TRAIN, "fold2.txt": TEST}, "doesn't say which are held out"),
        ({"a1/test.txt": TRAIN, "a2/test.txt": TEST}, "one of several partitions"),
        ({"val_errors.txt": TEST}, "may list a split"),
        ({"test.txt": "pho/2\nhotdog/4.jpg"}, "holds out 'hotdog/4.jpg'"),
        ({"test.txt": 'pho/2,a\n"pho/1,b\n'}, "never ends"),
    ],
)
def test_a_list_whose_meaning_is_unsure_stops_the_job(tmp_path, texts, message):
    with pytest.raises(DataError, match=message):
        splits(source(tmp_path, texts))


def test_an_archives_lists_count_too_unless_the_folders_are_asked_for(tmp_path):
    source(tmp_path / "x", LISTS["CUB"][0])
    (tmp_path / "x" / "attributes.txt").write_text("1 has_bill")
    archive = shutil.make_archive(tmp_path / "birds", "gztar", tmp_path / "x")

    shard_images(archive, tmp_path / "out")

    assert stored(tmp_path / "out") == {
        f"food/{id}": (split, id.split("/")[1])
        for id, split in zip(IMAGES, DIVIDED.split(), strict=True)
    }
    assert [*shard_images(archive, tmp_path / "all", labels="", dry_run=True).splits] == ["train"]


def advised_labels(src, out):
    with pytest.raises(DataError, match="--labels /") as error:
        shard_images(src, out)
    return str(error.value), re.findall(r"--labels (/\S+\.txt)", str(error.value))


def test_numbered_partitions_stop_the_job_with_a_fix_that_works(tmp_path):
    texts = {"train1": TRAIN, "test1": TEST, "train10": TEST, "test10": TRAIN}
    texts = {f"labels/{name}.txt": text.replace("\n", ".jpg\n") for name, text in texts.items()}
    src, out = source(tmp_path, texts), tmp_path / "out"

    shard_images(src, out, labels=advised_labels(src, out)[1])

    assert [stored(out)[id] for id in IMAGES[:2]] == [("train", "pho"), ("test", "pho")]


def test_lists_that_hold_the_only_labels_stop_the_job_with_a_fix_that_works(tmp_path):
    names = ["pug_1", "pug_2", "Bengal_1", "Bengal_2"]
    images = [f"images/{n}.jpg" for n in names] + [f"annotations/trimaps/{n}.png" for n in names]
    texts = {
        "annotations/trainval.txt": "pug_1 2 2 1\nBengal_1 1 1 1\n",
        "annotations/test.txt": "pug_2 2 2 1\nBengal_2 1 1 1\n",
    }
    src, out = source(tmp_path, texts, [*images, "annotations/xmls/pug_1.xml"]), tmp_path / "out"

    message, paths = advised_labels(src, out)
    shard_images(src / "images", out, labels=[LabelFile(path, label_column="2") for path in paths])

    assert f"{src}/images as the source" in message
    assert [stored(out)[f"pug_{n}.jpg"] for n in (1, 2)] == [("train", "2"), ("test", "2")]
