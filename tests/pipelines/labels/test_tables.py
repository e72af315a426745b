"""Tags, numbers, one-hot rows and further columns, as a label file gives them."""

import re

import pytest

from pipelines.labels.table import Table
from tests.pipelines.labels.reading import rows_of
from tfrecord_kit.errors import DataError


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def read(tmp_path, warnings):
    def read_content(content, **options):
        (tmp_path / "labels.csv").write_text(content, encoding="utf-8")
        return rows_of(tmp_path / "labels.csv", warn=warnings.append, **options)

    return read_content


@pytest.mark.parametrize(
    "content",
    [
        "filename, oak, elm\na.jpg, 1, 0\nb.jpg, 0, 1\nc.jpg,,\n",
        "image,oak,elm\na,1.0,0.0\nb,0.0,1.0\nc,NA,NA\n",
        "Bild;oak;elm\n1;1,0;0,0\n2;0,0;1,0\n3;;\n",
        "id,oak,elm\na,1.00E+00,0.00E+00\nb,0,1\nc,,\n",
        "id,oak,elm\na,TRUE,FALSE\nb,no,yes\nc,,\n",
    ],
)
def test_one_hot_columns_are_classes(read, warnings, content):
    assert [row.label for row in read(content)] == ["oak", "elm", None]
    assert not warnings


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("file,a,b\n1.jpg,1,1\n2.jpg,0,0\n3.jpg,,\n", [("a", "b"), (), None]),
        ("file,label,tags\n1.jpg,x,a b\n2.jpg,y,\n", ["a b", ""]),
        ("file,tags\n1.jpg,a,b\n2.jpg,c\n", ["a,b", "c"]),
        ("gs://b/1.jpg,a,b\nTEST,gs://b/2.jpg,c\n", ["a,b", "c"]),
        ("file,a,b\n1.jpg,1.0,\n2.jpg,,\n3.jpg,NA,NA\n4.jpg,,0\n", [("a",), (), None, ()]),
        ("file,a,b\n1.jpg,1,-1\n", [{"a": 1, "b": -1}]),
        ("file,hat\n1.jpg,1\n2.jpg,0\n", [("hat",), ()]),
        ("file,a,b,is_valid\n1.jpg,1,1,False\n2.jpg,0,1,True\n", [("a", "b"), ("b",)]),
        ("file,bus,car,train\n1.jpg,1,0,1\n2.jpg,0,0,0\n", [("bus", "train"), ()]),
        ('file,labels\n1.jpg,"[0. 1.\n 1.]"\n', ["[0. 1. 1.]"]),
        ("id,tags\n1,a;b;c\n2,a;b;d\n", ["a;b;c", "a;b;d"]),
    ],
)
def test_tags_are_found_in_one_column_or_in_several(read, content, labels):
    assert [row.label for row in read(content, task="multilabel")] == labels


@pytest.mark.parametrize(
    ("headings", "cells", "chosen", "splits"),
    [
        ("is_valid", "False True 0 1.0", None, [None, "validation", None, "validation"]),
        ("is_valid", "False True", "is_valid", [None, "validation"]),
        ("is_valid", "False True", "", [None, None]),
        ("test", "0 1", "test", [None, "test"]),
        ("is_training_img", "1 0", None, ["train", "test"]),
        ("is_train,is_val", "1,0 0,1 0,0", None, ["train", "validation", "test"]),
        ("partition", "0 1.0 2", None, ["train", "validation", "test"]),
        ("Usage", "Training PublicTest", None, ["train", "publictest"]),
        ("split,dataset", "val,train train,test", None, ["validation", "train"]),
        ("split,kfold", "train,0 val,1 test, test,-1", "kfold", ["fold0", "fold1", "test", "test"]),
        ("fold", "0 test", None, ["fold0", "test"]),
        ("stage,invalid", "0,0 1,1 2,0", None, [None, None, None]),
    ],
)
def test_a_split_that_the_table_declares_is_kept(read, headings, cells, chosen, splits):
    rows = "".join(f"{n}.jpg,x,{cell}\n" for n, cell in enumerate(cells.split()))

    assert [
        row.split for row in read(f"file,label,{headings}\n{rows}", split_column=chosen)
    ] == splits


def test_a_sorted_partition_is_judged_by_its_whole_column(read):
    rows = "".join(f"{n}.jpg,x,{n // 1100}\n" for n in range(2201))

    assert read(f"file,label,partition\n{rows}")[-1].split == "test"


def test_ids_that_start_from_0_and_1_are_no_one_hot_column(read):
    rows = read("image_id,file,sick\n0,a.jpg,1\n1,b.jpg,0\n")

    assert [row.label for row in rows] == ["1", "0"]


def test_targets_keep_the_order_in_which_they_were_asked_for(read):
    rows = read("file;x;y\na.jpg;1,5;-2\nb.jpg;NA;\n", task="regression", label_column=["y", "x"])

    assert [row.label and list(row.label.items()) for row in rows] == [
        [("y", -2.0), ("x", 1.5)],
        None,
    ]


def test_other_chosen_columns_neither_become_tags_nor_displace_the_label(read):
    (grouped,) = read("1.jpg,a b,p7\n", task="multilabel", group_column="3")
    (stored,) = read("file,target,sex\n1.jpg,sick,f\n", columns=["target"])

    assert (grouped.label, grouped.group, stored.label) == ("a b", "p7", "sick")


def test_a_column_is_numbers_or_text_as_a_whole(read):
    content = "file,kind,Age,zip,site\na.jpg,x,45.0,01234,3\nb.jpg,y,NA,98765,arm\n"

    rows = read(content, columns=["age", "4", "site"])

    assert [(row.label, row.columns) for row in rows] == [
        ("x", {"age": 45, "zip": "01234", "site": "3"}),
        ("y", {"age": None, "zip": "98765", "site": "arm"}),
    ]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("file,label,kfold\na.jpg,x,0\n", {}, "'kfold' isn't used.*--split-column"),
        ("file,a,b,fold\n1.jpg,1,0,0\n2.jpg,0,1,1\n", {}, "'fold' isn't used"),
        ("file,a,b,age\n1.jpg,1,0,40\n2.jpg,0,1,9\n", {}, "read from the 0/1 columns 'a', 'b'\\."),
        ("file,label,mask\na.jpg,x,a.png\n", {}, "masks or boxes under 'mask' are left out"),
        ("file,a,b,UNK\n1.jpg,1,0,0\n2.jpg,0,1,0\n", {}, "no row has a 1 under UNK"),
        ("file,a,b,c\n1.jpg,1,0,0\n", {"label_column": "a"}, "only 'a' was read.*one-hot"),
        (
            "file,label,age\na.jpg,x,4\nb.jpg,x,4O\nc.jpg,x,5\n",
            {"columns": ["age"]},
            "row 3 has '4O' in the column 'age', so its numbers are stored as text",
        ),
    ],
)
def test_what_was_assumed_or_left_out_gets_a_warning(read, warnings, content, options, message):
    read(content, **options)

    (warning,) = warnings
    assert re.search(message, warning)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("file,a,b\n1.jpg,1,0\n2.jpg,1,1\n", {}, "row 3 has a 1 under 'a' and 'b'.*multilabel"),
        ("file,a,b\n1.jpg,1,0\n2.jpg,0,0\n", {}, "row 3 has only zeros.*multilabel"),
        (
            "file,a,b\n1.jpg,1,0\n2.jpg,0,1\n3.jpg,1,2\n",
            {"task": "multilabel"},
            "row 4, column 'b': '2' is neither 0 nor 1",
        ),
        ("file,tags\na.jpg,['red'\n", {"task": "multilabel"}, "row 2, column 'tags'.*isn't closed"),
        (
            "file,x\na.jpg,1\nb.jpg,5 kg\n",
            {"task": "regression"},
            "row 3, column 'x': '5 kg' is no",
        ),
        (
            "file,x,y\na.jpg,1,\n",
            {"task": "regression", "label_column": ["x", "y"]},
            "row 2, column 'y': an empty cell is no number",
        ),
        ('file,x\na.jpg,"1,250"\n', {"task": "regression"}, "row 2.*could be 1250 or 1.250"),
        ("file;label;x\na.jpg;a;980\nb.jpg;a;1.250\n", {"columns": ["x"]}, "row 3.*could be 1250"),
        ("file,label,partition\na.jpg,x,0\nb.jpg,x,1\n", {}, "'partition' holds 0, 1.*--split-col"),
        ("file,label,split\na.jpg,x,0\nb.jpg,x,1\nc.jpg,x,2\n", {}, "'split' holds 0, 1, 2"),
        ("file,label,train,test\na.jpg,x,1,0\nb.jpg,x,0,1\n", {}, "'train' holds 0, 1"),
        ("file,is_bus,is_car,is_train\na.jpg,1,1,0\n", {}, "is_train could be a tag or the split"),
        ("file,label,test\na.jpg,x,0\nb.jpg,x,1\n", {}, "'test' holds 0, 1"),
        ("file,label,fold\na.jpg,x,0\nb.jpg,x,-1\n", {}, "'fold' holds -1, 0"),
        ("file,label,is_valid\na.jpg,x,0\nb.jpg,x,maybe\n", {}, "row 3 .*true or false"),
        ("file,x,y\na.jpg,1,2\n", {"task": "regression"}, "could each hold the labels"),
        ("file,x,y\na.jpg,1,0\n", {"label_column": ["x", "X"]}, "two label columns have one"),
        ("file,label,k\na.jpg,x,-1\n", {"split_column": "k"}, "row 2 .* '-1' in the column 'k'"),
        ("file,label,k\na.jpg,x,True\n", {"split_column": "k"}, "row 2 .*'True'.*which split"),
        ("file,label\na.jpg,x\n", {"columns": ["age"]}, "no column 'age'.*--columns"),
        ("file,label,n\na.jpg,x,1\na.jpg,x,2\n", {"columns": ["n"]}, "rows 2 and 3 .* columns"),
    ],
)
def test_a_bad_cell_is_named_by_its_row_and_column(read, content, options, message):
    with pytest.raises(DataError, match=f"labels.csv: .*{message}"):
        read(content, **options)


@pytest.mark.parametrize("caption", ["x\na.jpg;b\nc.jpg;d\ne;f", "some words\n" * 9 + "end"])
def test_a_caption_of_many_lines_does_not_choose_the_separator(tmp_path, caption):
    (tmp_path / "a.csv").write_text(f'path,caption\na.jpg,"{caption}"\n')

    rows = Table(str(tmp_path / "a.csv"), None).rows()

    assert [row.cells for row in rows] == [["path", "caption"], ["a.jpg", caption]]
