import pytest

from pipelines import shard_images
from pipelines.sources.folders import ImageFolder
from pipelines.sources.layout import divide
from tests.support.cli import run_json
from tests.support.sharding import make_files, photo, stored
from tfrecord_kit.errors import DataError


@pytest.fixture
def src(tmp_path):
    return tmp_path / "trees"


def listed(src, classes=None):
    source = ImageFolder(root=str(src), dest=None)
    return list(source.list_images(list(divide(source, has_label_file=False, classes=classes))))


def places(images):
    """Maps each folder to "split class", with - for none, or to why its image is ignored."""
    return {
        image.id.rpartition("/")[0]: image.ignored or f"{image.split or '-'} {image.label or '-'}"
        for image in images
    }


def warnings_of(images):
    return sorted({text for image in images for text in image.warnings})


PLAIN_LAYOUTS = {
    "wrapped splits": {
        "seg_train/seg_train/oak": "train oak",
        "seg_train/seg_train/yew": "train yew",
        "seg_train/__MACOSX/seg_train": "hidden",
        "seg_train": "outside_class_folders",
        "seg_test/seg_test/oak": "test oak",
    },
    "a source wrapped twice": {"trees/Trees/oak": "- oak", "trees/Trees/yew": "- yew"},
    "a wrapped source of splits": {
        "trees/train/oak": "train oak",
        "trees/val/oak": "validation oak",
    },
    "wrapped images": {"train/train": "train -", "test/test": "test -"},
    "a class named like its parent": {"trees": "- trees", "cars": "- cars"},
    "one class named like the source": {"trees": "- trees"},
    "one class in two splits": {"train/oak": "train oak", "val/oak": "validation oak"},
    "one class in joined splits": {"trainSet/oak": "train oak", "valdata/oak": "validation oak"},
    "a joined name beside a usual one": {"train/oak": "train oak", "test1/oak": "test oak"},
    "a third split, joined": {
        "train/oak": "train oak",
        "val/oak": "validation oak",
        "test_set/oak": "test oak",
    },
    "a joined split with no classes": {
        "my_train/oak": "train oak",
        "my_val/oak": "validation oak",
        "my_test": "test -",
    },
    "other things beside usual splits": {
        "train/oak": "train oak",
        "val/oak": "validation oak",
        "train_masks/oak": "annotation",
    },
    "MVTec": {"train/good": "train good", "test/cut": "test cut", "test/good": "test good"}
    | {"ground_truth/cut": "annotation"},
    "short words": {"trn/oak": "train oak", "vld/oak": "validation oak", "tst/oak": "test oak"},
    "short words, with no classes": {"trn": "train -", "TST": "test -"},
    "classes with split words": {"train_station": "- train_station", "test_tube": "- test_tube"},
    "classes that share only hidden folders": {
        **{name: f"- {name}" for name in ("train_station", "test_tube")},
        **{f"{name}/.cache": "hidden" for name in ("train_station", "test_tube")},
    },
    "one split word": {"train_station/day": "- train_station", "latest/day": "- latest"},
    "the same nesting in every class": {
        f"{name}/images": f"- {name}" for name in ("train_station", "test_tube", "bus")
    },
    "two split words among more classes": {
        **{f"{name}/near": f"- {name}" for name in ("train_station", "test_tube")},
        **{name: f"- {name}" for name in ("bus", "car", "van")},
    },
    "a lone folder around train's classes": {
        "train/oak": "train oak",
        "val/images/oak": "validation oak",
    },
    "two classes that train lacks": {
        "train/oak": "train oak",
        "test/elm": "test elm",
        "test/yew": "test yew",
    },
    "a holdout": {"train/oak": "train oak", "Hold-out/oak": "holdout oak"},
    "Food-11": {
        "training/egg": "train egg",
        "validation/egg": "validation egg",
        "evaluation/egg": "test egg",
    },
    "a looser word beside the usual one": {"val/oak": "validation oak", "dev/oak": "dev oak"},
    "a second test": {
        "train/oak": "train oak",
        "test/oak": "test oak",
        "test_hard/oak": "test_hard oak",
    },
    "names that differ only in the split": {"cars_train": "train -", "cars_test": "test -"},
    "Dogs vs. Cats": {"train": "train -", "test1": "test -"},
    "face masks": {"train_mask/on": "train on", "test_mask/on": "test on"},
    "the folder above Imagenette": {
        "imagenette2/train/n01": "train n01",
        "imagenette2/val/n01": "validation n01",
    },
    "Kaggle's ImageNet": {
        "ILSVRC/Data/CLS-LOC/train/n01": "train n01",
        "ILSVRC/Data/CLS-LOC/val": "validation -",
        "ILSVRC/Data/CLS-LOC/test": "test -",
    },
    "a test beside the classes": {"oak": "- oak", "yew": "- yew", "seg_test/oak": "test oak"},
    "splits within the classes": {
        "oak/train": "train oak",
        "oak/test/cracked": "test oak",
        "yew": "- yew",
        "yew/val": "validation yew",
    },
    "vehicles": {name: f"- {name}" for name in ("train", "bus", "car")},
    "train as a class within the splits": {"train/train": "train train", "train/bus": "train bus"},
    "numbered classes called test": {"test1": "- test1", "test2": "- test2"},
    "one class with parts": {"oak": "- oak", "oak/2019": "- oak", "oak/2020": "- oak"},
    "Food-101": {"images/pho": "- pho", "images/pizza": "- pizza"},
    "wrapped classes in splits": {
        "train/images/oak": "train oak",
        "train/images/yew": "train yew",
        "val/images/oak": "validation oak",
    },
    "opposites": {"valid": "- valid", "invalid": "- invalid"},
    "names that start like splits": {
        "Valencia/a": "- Valencia",
        "Valencia/b": "- Valencia",
        "Oslo": "- Oslo",
    },
    "a copy as a class": {"copy": "- copy", "original": "- original"},
    "classes with numbered parts": {f"{a}/{b}": f"- {a}" for a in "01" for b in "01"},
}


@pytest.mark.parametrize("expected", PLAIN_LAYOUTS.values(), ids=PLAIN_LAYOUTS)
def test_folders_give_their_splits_and_classes(src, expected):
    make_files(src, {f"{folder}/1.jpg": photo(0) for folder in expected})

    images = listed(src)

    assert (places(images), len(images), warnings_of(images)) == (expected, len(expected), [])


def test_a_source_named_like_its_one_split_keeps_that_split(tmp_path):
    src = make_files(tmp_path / "test", ["test/oak/1.jpg"])

    assert places(listed(src)) == {"test/oak": "test oak"}


def test_a_lone_folder_that_train_lacks_is_no_class_unless_the_class_list_says_so(src):
    make_files(src, {"train/oak/images/1.jpg": None, "val/images/1.jpg": None, "val/x/a.txt": b"x"})

    images = listed(src)

    assert places(images)["val/images"] == "validation -"
    (warning,) = warnings_of(images)
    assert warning.startswith("val/images is the only folder")
    assert "--classes" in warning
    assert places(listed(src, ["oak", "images"]))["val/images"] == "validation images"


def test_the_class_list_keeps_folders_with_split_words_as_classes(src):
    make_files(src, ["train_station/day/1.jpg", "test_tube/day/1.jpg"])

    images = listed(src, ["train_station", "test_tube"])

    assert {image.label for image in images} == {"train_station", "test_tube"}


def test_joined_names_that_make_one_split_get_a_warning(src):
    make_files(src, ["train_a/oak/1.jpg", "train_b/oak/1.jpg", "test_a/oak/1.jpg"])

    (warning,) = warnings_of(listed(src))

    assert warning.startswith("train_a and train_b together became the split train.")


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ("train/oak train/yew unseen/oak unseen/yew", "^train beside unseen could be a split"),
        ("seg_train/oak seg_train/yew seg_pred", "^seg_train beside seg_pred could be"),
        ("data/oak data/yew test/oak test/yew", "^test beside data could be"),
        ("oak yew holdout", "^holdout beside oak could be"),
        ("my_train final_test", "^final_test beside my_train could be"),
        ("a b c d e f g h i test train", "^test beside a could be"),
        (
            "big/x/train/oak big/x/train/yew big/x/test/oak small",
            "big/x holds a dataset with its own splits",
        ),
        ("airplane bus test train", "^test beside airplane could be"),
        ("bus/images test/images train/images", "^test beside bus could be"),
        ("trainer tester baker", "^tester beside baker could be"),
        ("oak/2019 oak/2020", "^oak would be the only class"),
        ("oak yew Backup", "^Backup would become a class, but it is named like a backup"),
        ("oak yew yew_(copy)", "named like a backup of yew"),
        ("oak yew yew_old", "repeats the names and sizes of the images in yew"),
        ("oak yew trees/oak trees/yew", "^trees would .* holds the class oak again"),
        ("train/0 train/1 train/old/1 val/0", "^train/old would .* holds the class 1 again"),
    ],
)
def test_a_folder_that_may_be_no_class_stops_the_job_until_it_is_listed(src, folders, message):
    make_files(src, {f"{folder}/1.jpg": photo(0) for folder in folders.split()})
    depth = 1 if "val/" in folders else 0
    classes = {folder.split("/")[depth] for folder in folders.split()}

    with pytest.raises(DataError, match=message):
        listed(src)
    assert {image.label for image in listed(src, classes)} == classes


SPLITS = ["train/oak/1.jpg", "train/yew/2.jpg", "val/oak/3.jpg"]


@pytest.mark.parametrize(
    ("folder", "place"),
    [
        ("unseen/oak", "unseen oak"),
        ("train_extra/yew", "train_extra yew"),
        ("seg_pred/seg_pred", "seg_pred -"),
        ("Test results", "test_results -"),
    ],
)
def test_a_further_folder_beside_the_splits_is_a_split_of_its_name(src, folder, place):
    images = listed(make_files(src, [*SPLITS, f"{folder}/4.jpg"]))

    assert places(images)[folder] == place
    assert warnings_of(images)[0].endswith(f"became the split {place.split()[0]}.")


@pytest.mark.parametrize(
    "folders", ["val_copy/oak", "all/oak", "2019/oak", "docs/a docs/b", "more/train/oak"]
)
def test_a_further_folder_that_is_no_split_stops_the_job(src, folders):
    make_files(src, [*SPLITS, *(f"{folder}/4.jpg" for folder in folders.split())])

    with pytest.raises(DataError, match=r"To keep its images, .* To leave them out"):
        listed(src)


def test_a_copy_of_the_splits_is_left_out_only_if_it_has_nothing_more(src):
    files = {name: photo(0) + bytes(n) for n, name in enumerate(SPLITS)}
    make_files(src, files | {f"trees/{name}": data for name, data in files.items()})

    assert places(listed(src))["trees/val/oak"] == "copy_of_splits"
    make_files(src, ["trees/val/oak/new.jpg"])
    with pytest.raises(DataError, match="seem to be copies"):
        listed(src)


def test_an_old_thing_with_images_of_its_own_is_a_class(src):
    make_files(src, ["car/1.jpg", "car_old/2.jpg"])

    assert {image.label for image in listed(src)} == {"car", "car_old"}


def test_a_bucket_is_read_as_a_disk_is_and_its_warnings_reach_the_json(gcs, tmp_path):
    folders = ["my_train/my_train/oak", "my_train/my_train/yew", "my_val/oak", "my_test/images"]
    for folder in [*folders, "my_val/yew"]:
        gcs.put(f"trees/{folder}/1.jpg", photo(0))

    summary = run_json("shard", "images", gcs.path("trees"), tmp_path / "out", "--dry-run")

    assert summary["classes"] == ["oak", "yew"]
    counts = {name: split["class_counts"] for name, split in summary["splits"].items()}
    assert counts == {"train": [1, 1], "validation": [1, 1], "test": [0, 0]}
    assert summary["warnings"][0].startswith("my_test/images is the only folder")


@pytest.mark.parametrize(
    ("rows", "splits"),
    [
        (["data/seg_train/1.jpg,oak", "data/seg_test/2.jpg,oak"], ["train", "test"]),
        (["images/1.jpg,oak", "val2017/2.jpg,oak"], ["train", "validation"]),
        (["train_set/a/1.jpg,train_set", "test_tube/a/2.jpg,test_tube"], ["train", "train"]),
    ],
)
def test_with_a_label_file_joined_names_are_splits_too(src, tmp_path, rows, splits):
    ids = [row.partition(",")[0] for row in rows]
    make_files(src, ids)
    (tmp_path / "labels.csv").write_text("\n".join(rows))

    shard_images(src, tmp_path / "out", labels=tmp_path / "labels.csv")

    assert [stored(tmp_path / "out")[id][0] for id in ids] == splits


def test_with_a_label_file_a_lone_name_like_a_split_stops_the_job(src, tmp_path):
    make_files(src, ["images/1.jpg", "seg_test/2.jpg"])
    (tmp_path / "labels.csv").write_text("images/1.jpg,oak\nseg_test/2.jpg,oak")

    with pytest.raises(DataError, match="seg_test is named like a split"):
        shard_images(src, tmp_path / "out", labels=tmp_path / "labels.csv")
