import re

import pytest
import tensorflow as tf

from tests.dataset.foreign.support import ENGINES, evaluated, folder_of
from tests.support.checking import example, photo, refusal, verdict, write_records
from tests.support.cli import run_json
from tests.support.reading import take
from tfrecord_kit import TfrecordKitError, open_dataset

PHOTO = photo(0)


def with_labels(folder, labels):
    return folder_of(folder, [{"image": PHOTO, "label": label} for label in labels])


def class_list(folder, names):
    (folder / "names.txt").write_text("\n".join(names))
    return "--classes", folder / "names.txt"


@pytest.mark.parametrize(
    ("stored", "classes"),
    [
        (["été".encode(), b"ant", b"bee"], ["ant", "bee", "été"]),
        ([b"10", b"1", b"2"], ["1", "2", "10"]),
        ([2.0, 0.0, 1.0], None),
        ([[0, 0, 1], [1, 0, 0], [0, 1, 0]], ["0", "1", "2"]),
        ([[0.0, 0.0, 1.0], [1.0, 0.0, 0.0], [0.0, 1.0, 0.0]], ["0", "1", "2"]),
    ],
    ids=["text", "digits", "float", "one-hot int64", "one-hot float"],
)
def test_labels_of_each_kind_read_as_classes_before_and_after_adopting(tmp_path, stored, classes):
    with_labels(tmp_path, stored)
    write_records(tmp_path / "test.tfrec", [{"image": PHOTO}])
    loose = open_dataset(tmp_path)
    summary = run_json("adopt", tmp_path)

    assert loose.classes == (classes or [])
    assert summary["splits"]["train"]["class_counts"] == [1, 1, 1]
    assert verdict(tmp_path)["ok"]
    for engine in ENGINES:
        assert sorted(take(loose.train_batches(batch_size=3, engine=engine), 1)[0][1]) == [0, 1, 2]
        data = open_dataset(tmp_path)
        assert evaluated(data, engine, batch_size=4)[1] == [2, 0, 1]
        (test,) = take(data.eval_batches("test", batch_size=1, features=["label"], engine=engine))
        assert test["label"] == [-1]


def test_a_class_that_comes_late_or_only_in_another_split_is_found(tmp_path):
    with_labels(tmp_path, [b"dog"] * 100 + [b"cat"])
    write_records(tmp_path / "val.tfrec", [{"image": PHOTO, "label": b"bat"}])

    assert open_dataset(tmp_path).classes == ["bat", "cat", "dog"]


def test_a_class_list_orders_text_labels_and_must_have_them_all(tmp_path):
    with_labels(tmp_path, [b"ant", b"bee"])

    assert "such as 'ant'" in refusal("adopt", tmp_path, *class_list(tmp_path, ["bee", "cow"]))
    run_json("adopt", tmp_path, *class_list(tmp_path, ["bee", "cow", "ant"]))

    assert evaluated(open_dataset(tmp_path), "native")[1] == [2, 0]


@pytest.mark.parametrize("engine", ENGINES)
def test_joined_text_labels_are_matched_by_name(tmp_path, engine):
    run_json("adopt", with_labels(tmp_path / "a", [b"bee", b"cow"]))
    run_json("adopt", with_labels(tmp_path / "b", [b"ant", b"cow"]))

    data = open_dataset([tmp_path / "a", tmp_path / "b"])

    names = [data.classes[label] for label in evaluated(data, engine, batch_size=4)[1]]
    assert names == ["bee", "cow", "ant", "cow"]


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        ([[4, 0, 9], [1, 7, 3]], r"int64 lists that aren't one-hot, such as \[4, 0, 9]"),
        ([b"\x01\0\0\0"], "bytes that are no name"),
        ([2**32 - 1], "int64 values that are too large"),
    ],
)
def test_a_label_that_is_no_class_is_refused_and_can_be_left_out(tmp_path, stored, cause):
    folder_of(tmp_path, [{"image": PHOTO, "label": label, "id": b"a"} for label in stored])

    with pytest.warns(UserWarning, match=f"'label' holds {cause}"):
        data = open_dataset(tmp_path)

    for refused in (
        lambda: data.train_arrays(batch_size=1),
        lambda: data.eval_batches("train", batch_size=1),
        lambda: open_dataset(tmp_path, label_key="label"),
    ):
        with pytest.raises(TfrecordKitError, match=f"'label' holds {cause}"):
            refused()
    for engine in ENGINES:
        batches = data.eval_batches("train", batch_size=1, with_ids=True, engine=engine)
        assert len(list(batches)) == len(stored)
    assert "'label' holds" in refusal("adopt", tmp_path)
    assert verdict(tmp_path)["ok"]
    assert open_dataset(tmp_path, label_key="").examples()[0]["label"] == -1


@pytest.mark.parametrize("values", [[b"red", b"tall"], [0.5, 1.5], [b"\x01"], 1])
def test_a_feature_with_an_empty_name_is_not_taken_for_the_label(tmp_path, values):
    # TensorFlow writes an empty key out, as its parser requires. `example` leaves it off.
    record = tf.train.Example.FromString(example({"image": PHOTO, "": values}))
    write_records(tmp_path / "train.tfrec", [record.SerializeToString()] * 2)

    data = open_dataset(tmp_path)

    assert (data.task, data.examples()[0]["label"]) == ("classification", -1)
    for engine in ENGINES:
        with pytest.raises(TfrecordKitError, match="has examples with no label"):
            data.eval_batches("train", batch_size=2, engine=engine)
        assert evaluated(open_dataset(tmp_path, label_key=""), engine)[1] == [-1, -1]
    assert "the records show no labels" in refusal("adopt", tmp_path, "--task", "multilabel")


def test_a_split_with_its_labels_under_another_key_is_not_read_as_unlabelled(tmp_path):
    with_labels(tmp_path, [0, 1])
    write_records(tmp_path / "val.tfrec", [{"image": PHOTO, "class": 1}])

    with pytest.warns(UserWarning, match="'validation' has its labels in 'class'"):
        data = open_dataset(tmp_path)

    with pytest.raises(TfrecordKitError, match="'validation' has its labels in 'class'"):
        data.eval_arrays("validation", batch_size=1)
    assert sorted(next(iter(data.train_arrays(batch_size=2)))[1]) == [0, 1]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("usual", "odd"), [(1.0, 0.5), ([0, 1], [1, 1]), ([0, 1], [0, 0])])
def test_a_late_label_that_is_no_class_is_named(tmp_path, engine, usual, odd):
    data = open_dataset(with_labels(tmp_path, [usual] * 40 + [odd]))

    with pytest.raises(tf.errors.OpError) as caught:
        evaluated(data, engine, batch_size=41)

    assert "record 40 at byte" in str(data.explain(caught.value))


@pytest.mark.parametrize(
    ("first", "second", "both"),
    [(0, 1, [0, 1]), (b"a", b"b", [b"a", b"b"]), ([1, 0], [0, 1], [1, 1])],
    ids=["numbers", "names", "flags"],
)
def test_tags_that_the_sample_took_for_classes_get_advice_that_works(tmp_path, first, second, both):
    data = open_dataset(with_labels(tmp_path, [first, second] * 20 + [both]))
    advice = r"record 40 .* has 2 labels in 'label'.* `tfrk adopt --task multilabel` on the records"

    for engine in ENGINES:
        with pytest.raises(tf.errors.OpError) as caught:
            evaluated(data, engine, batch_size=41)
        assert re.search(advice + r"\.$", str(data.explain(caught.value)))
    assert re.search(advice, refusal("adopt", tmp_path))
    run_json("adopt", tmp_path, "--task", "multilabel")

    assert verdict(tmp_path)["ok"]
    for engine in ENGINES:
        labels = evaluated(open_dataset(tmp_path), engine, batch_size=41)[1]
        assert labels[-3:] == [[1, 0], [0, 1], [1, 1]]


def test_what_can_be_no_tags_is_not_adopted_as_tags(tmp_path):
    command = "adopt", with_labels(tmp_path, [0.5, 1.5]), "--task", "multilabel"

    assert "'label' holds neither" in refusal(*command)
    assert "show no labels" in refusal(*command, "--label-key", "")


def named_records(folder, names):
    records = [{"image": PHOTO, "label": n, "image/class/text": name} for n, name in names.items()]
    return folder_of(folder, records)


@pytest.mark.parametrize("listed", [["ant", "bee"], ["Ant", "Bee", "Cow"], []])
def test_labels_that_count_from_1_keep_their_numbers_behind_a_placeholder(tmp_path, listed):
    named_records(tmp_path, {1: b"ant", 2: b"bee"})

    summary = run_json("adopt", tmp_path, *(class_list(tmp_path, listed) if listed else ()))

    assert summary["classes"] == ["0", *(listed or ["ant", "bee"])]
    assert ["count from 1" in warning for warning in summary["warnings"]] == [True]
    assert [example["label"] for example in open_dataset(tmp_path).examples()] == [1, 2]


def test_with_no_names_the_highest_label_shows_that_they_count_from_1_or_a_flag_must(tmp_path):
    with_labels(tmp_path, [1, 2])

    assert run_json("adopt", tmp_path, *class_list(tmp_path, "ab"))["classes"] == ["0", "a", "b"]
    command = "adopt", tmp_path, *class_list(tmp_path, "abc")
    assert "label 1 could be 'a' or 'b'. Give --first-label" in refusal(*command)
    assert run_json(*command, "--first-label", 0)["classes"] == ["a", "b", "c"]
    assert run_json(*command, "--first-label", 1)["classes"] == ["0", "a", "b", "c"]
    listed = ["__background__", "a", "b"]
    assert run_json("adopt", tmp_path, *class_list(tmp_path, listed))["classes"] == listed
    with_labels(tmp_path, [0, 1])
    assert "has the label 0" in refusal(*command, "--first-label", 1)


def test_a_class_list_is_checked_against_the_names_in_the_records(tmp_path):
    named_records(tmp_path, {0: b"ant", 1: b"bee"})

    swapped = refusal("adopt", tmp_path, *class_list(tmp_path, ["bee", "ant"]))
    translated = run_json("adopt", tmp_path, *class_list(tmp_path, ["fourmi", "abeille"]))

    assert "call label 0 'ant', but this list makes that class label 1" in swapped
    assert "'ant' in the records, and is now 'fourmi'" in translated["warnings"][0]
