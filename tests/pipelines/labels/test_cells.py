import pytest

from pipelines.labels.cells import DecimalMarks, number_in
from pipelines.labels.doubts import class_fault, score_warnings
from pipelines.labels.splits import split_in_cell
from pipelines.labels.tags import read_tags


@pytest.mark.parametrize(
    ("cells", "numbers", "doubt"),
    [
        ("1.5 -2 +3 .5 1e-3 2,5E+2 \u22124", [1.5, -2, 3, 0.5, 0.001, 250, -4], None),
        ("1,5 0,125 1,234", [1.5, 0.125, 1.234], None),
        ("1.234 2", [1.234, 2], None),
        ("1,234.5 1.234,5 1'234 1\xa0234,5", [1234.5, 1234.5, 1234, 1234.5], None),
        ("1.234 980", [1.234, 980], "1.234"),
        ("1.234 980 2.5", [1.234, 980, 2.5], None),
        ("1,234 2,5 9.5", [1.234, 2.5, 9.5], "1,234"),
        ("1,234 2", [1.234, 2], "1,234"),
        ("1,234 2.5", [1234, 2.5], None),
        ("1,234 1,234,567", [1234, 1234567], None),
        ("1.234 2,5", [1234, 2.5], None),
        ("9007199254740993", [9007199254740993], None),
        ("inf 1e39 1_000 5% 1,2,3 1.2.3 - ٣", [None] * 8, None),
    ],
)
def test_a_columns_numbers_are_read_by_the_marks_that_it_uses(cells, numbers, doubt):
    marks = DecimalMarks()
    for cell in cells.split(" "):
        marks.add(cell)

    assert [number_in(cell, thousands=marks.thousands) for cell in cells.split(" ")] == numbers
    assert marks.doubt(points_may_group=True) == doubt


@pytest.mark.parametrize(
    "cell",
    [
        *("red round", "red  round", "red|round", "red; round;", "red, round", "[red round]"),
        *("['red', 'round']", '["red","r\\u006fund"]', "['red' 'round']", "{red,round}"),
        "('red', 'round',)",
    ],
)
def test_tags_may_be_separated_in_any_usual_way(cell):
    assert read_tags([cell, "", "[]"], ())[cell] == ["red", "round"]
    assert read_tags(["", "[]"], ()) == {"": [], "[]": []}


@pytest.mark.parametrize(
    ("known", "tags"),
    [
        ((), {"red fox|owl": ["red fox", "owl"], "grey wolf": ["grey wolf"]}),
        ((), {"a|b": ["a", "b"], "a b": ["a", "b"], "b;c": ["b", "c"]}),
        (
            (),
            {"hot|dog": ["hot", "dog"], "hot dog|bun": ["hot dog", "bun"], "hot dog": ["hot dog"]},
        ),
        ((), {"fox, red|owl": ["fox, red", "owl"], "fox, red": ["fox, red"]}),
        ((), {"3.0": ["3"], "3 4": ["3", "4"]}),
        (("red fox",), {"red fox": ["red fox"], "owl elk": ["owl", "elk"]}),
    ],
)
def test_a_name_with_a_space_stays_whole_where_the_column_shows_it_to_be_one(known, tags):
    assert read_tags(list(tags), known) == tags


@pytest.mark.parametrize(
    ("classes", "task"),
    [
        (["red", "round", "red round", "round red"], "multilabel"),
        (
            ["clear primary", "haze primary", "clear water", "haze water", "water primary"],
            "multilabel",
        ),
        (["red round", "round red"], "multilabel"),
        (["16 0", "7 1 2"], "multilabel"),
        (["Mass|Nodule", "No Finding"], "multilabel"),
        (["['cat']", "['dog']"], "multilabel"),
        (["0.13", "1.7", "2"], "regression"),
        (["0,5", "1,5"], "regression"),
        (["red, round", "red", "big"], "multilabel"),
        (["red fox", "grey fox", "fox", "owl"], None),
        (
            [
                f"{rank} of {suit}"
                for rank in ("ace", "two", "king")
                for suit in ("clubs", "spades")
            ],
            None,
        ),
        (["tench, Tinca tinca", "Salem, MA", "Boston, MA", "Salem, OR"], None),
        (["class 1", "class 2", "class 3"], None),
        (["0.0", "1.0", "5"], None),
        ([str(label) for label in range(1000)], None),
    ],
)
def test_classes_that_look_like_tags_or_a_score_are_doubted(classes, task):
    fault = class_fault(dict.fromkeys(classes, 2))

    assert f"Add --task {task} " in fault if task else fault is None


def test_scattered_whole_numbers_stay_classes_with_a_warning():
    ages = [str(age) for age in range(18, 90, 2)]

    assert class_fault(dict.fromkeys(ages, 2)) is None
    assert "--task regression" in next(score_warnings(ages))
    assert not list(score_warnings(list(map(str, range(100)))))


def test_numbers_are_folds_only_where_the_user_says_so():
    cells = ["0", "3.0", "Fold 2", "fold_1", "TEST", "NA", "holdout"]

    assert [split_in_cell(cell, fold_numbers=True) for cell in cells] == [
        *("fold0", "fold3", "fold2", "fold1", "test", None, "holdout")
    ]
    assert split_in_cell("fold_1", fold_numbers=False) == "fold_1"
    with pytest.raises(ValueError, match="--split-column"):
        split_in_cell("0", fold_numbers=False)
