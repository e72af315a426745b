"""From a source's labels to its classes, whatever the source."""

from collections import Counter

import pytest

from pipelines.options import ShardOptions
from pipelines.planning.labelling import check_classes, find_labelling, label_of
from pipelines.source_image import SourceImage
from tfrecord_kit.errors import DataError


def check(*, earlier=(), has_table=True, options=None, **splits):
    options, counts = ShardOptions(**options or {}), {s: Counter(k) for s, k in splits.items()}
    labelling = find_labelling(sum(counts.values(), Counter()), options, earlier)
    check_classes(labelling, counts, options, earlier=earlier, has_table=has_table)
    return labelling.classes


def tags_of(labels, **options):
    keys = [label_of(SourceImage(id="a", path="a", label=x), "multilabel")[0] for x in labels]
    labelling = find_labelling(keys, ShardOptions(task="multilabel", **options))
    return [
        " ".join(labelling.classes[n] if n >= 0 else "?" for n in labelling.stored[key])
        for key in keys
    ]


@pytest.mark.parametrize("other", ["SEA ROSE", "sea rose.", "sea_rose", "\uff53ea rose"])
def test_a_second_spelling_stops_the_job_unless_it_is_settled(other):
    splits, both = {"train": ["sea rose"], "test": [other]}, ("sea rose", other)

    with pytest.raises(DataError, match=r"alike: .*'sea rose' in train.*--classes"):
        check(has_table=False, **splits)
    assert check(options={"classes": both}, **splits) == check(earlier=both, **splits) == both


def test_letters_are_two_classes_only_where_a_split_has_both():
    assert len(check(train=["A", "a", "rose", "roses"], test=["a"])) == 4
    with pytest.raises(DataError, match="'A' in test and 'a' in train"):
        check(train=["a"], test=["A"])


def test_a_table_may_not_give_each_of_over_20_images_its_own_class():
    names = [f"n{number}" for number in range(21)]

    with pytest.raises(DataError, match=r"a class of its own.*--task classification"):
        check(train=names)
    assert len(check(train=names[:20])) == 20
    assert len(check(train=names, has_table=False)) == 21
    assert len(check(train=names, options={"task": "classification"})) == 21


@pytest.mark.parametrize(
    "lines",
    [
        ["n01 oak, Quercus robur", "n00 elm, Ulmus minor"],
        ['"n01","oak, Quercus robur"', '"n00","elm"'],
        ["n01\toak", "n00"],
        ["1 n01", "2 n00"],
    ],
)
def test_a_class_list_may_have_an_id_and_a_description_on_each_line(lines):
    assert check(train=["n00", "n01"], options={"classes": lines}) == ("n01", "n00")
    with pytest.raises(DataError, match=r"lacks 1 class of the source: n02\."):
        check(train=["n00", "n02"], options={"classes": lines})


@pytest.mark.parametrize(
    "labels",
    [
        [[1, 0, 1], [0, 0, 0], None],
        [[True, False, True], [False] * 3, None],
        [[1, -1, 1], [-1, -1, -1], None],
        ["[1, 0, 1]", "[0, 0, 0]", ""],
        ["[ 1. -1.  1.]", "[-1. -1. -1.]", ""],
        ["1 0 1", "0 0 0", None],
    ],
)
def test_a_list_of_flags_has_a_place_for_each_tag(labels):
    assert tags_of(labels) == ["0 2", "", "?"]
    assert tags_of(labels, classes=["c", "b", "a"]) == ["c a", "", "?"]
    with pytest.raises(DataError, match="3 places, and --classes names 2"):
        tags_of(labels, classes=["a", "b"])


def test_lists_of_the_tags_0_and_1_are_told_from_lists_of_flags():
    assert tags_of([[0], [1, 0], [1]]) == ["0", "0 1", "1"]
    assert tags_of([{"0": 1, "1": 1}, {"0": 0, "1": 0}]) == ["0 1", ""]
    with pytest.raises(DataError, match="some have 2 places and others 3"):
        tags_of([[0, 1], [0, 0, 1]])


@pytest.mark.parametrize("other", [{"a": 1, "b": 0}, ("a",)])
def test_minus_one_is_absent_unless_it_stands_beside_zero(other):
    signed = [{"a": 1, "b": -1}, {"a": 1, "b": 1}]

    assert tags_of(signed) == ["a", "a b"]
    with pytest.raises(DataError, match=r"'b' is -1.*--uncertain"):
        tags_of([*signed, other])
    assert tags_of([*signed, other], uncertain="absent") == ["a", "a b", "a"]
    assert tags_of([*signed, other], uncertain="present") == ["a b", "a b", "a"]


def test_a_target_in_text_that_could_be_either_number_is_refused():
    with pytest.raises(DataError, match=r"could be 1250 or 1\.250"):
        label_of(SourceImage(id="a", path="a", label="1,250"), "regression")
