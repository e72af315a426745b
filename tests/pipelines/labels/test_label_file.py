import pytest

from pipelines.labels.gaps import with_gaps_unlabelled
from pipelines.labels.label_file import LabelRow
from tests.pipelines.labels.reading import rows_of
from tfrecord_kit.errors import DataError

CLEAN = "filename,label,split\ncats/a 1.jpg,cat,train\ncafé/b.jpg,crème,val\n"
EXPECTED = [("cats/a 1.jpg", "cat", "train"), ("café/b.jpg", "crème", "validation")]


@pytest.fixture
def read(tmp_path):
    def read_content(content, **columns):
        path = tmp_path / "labels.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return rows_of(path, **columns)

    return read_content


AS_SAVED = {
    "clean": CLEAN,
    **{
        encoding: CLEAN.encode(encoding)
        for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
    },
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "Excel's hint": "sep=|\n" + CLEAN.replace(",", "|"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "DOS's end mark": CLEAN + "\x1a",
    "no last line end": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "a title": "Labels for the study,,\nExported on:,1 May\n" + CLEAN,
    "a title with other separators": "Pets, all; of them\n" + CLEAN.replace(",", ";"),
    "a total": CLEAN + "Total,2,\n",
    "a comment": CLEAN + "# checked twice\n",
    "backslashes": CLEAN.replace("/", "\\"),
    "dots": CLEAN.replace("cats/", "./cats//"),
    "padded cells": CLEAN.replace(",", " \xa0, "),
    "quoted and padded": CLEAN.replace(",cat,", ', "cat" ,'),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "an index": ",filename,label,split\n0,cats/a 1.jpg,cat,train\n1,café/b.jpg,crème,val\n",
    "other headings": "Set,Class Name,Notes,Image_Path\nTRAINING,cat,,cats/a 1.jpg\n"
    'Valid,crème,"two\nlines",café/b.jpg',
    "German headings": CLEAN.replace("filename,label", "Datei,Klasse"),
    "no header": CLEAN.partition("\n")[2],
    "joined to itself": CLEAN + "\ufeff" + CLEAN,
    "JSON Lines": '{"file_name":"cats\\/a 1.jpg","label":"cat","split":"train"}\r\n\n'
    '{"split": "val", "label": "cr\\u00e8me", "file_name": "café/b.jpg", "meta": {"age": null}}',
    "spaces": CLEAN.replace(",", " "),
    "spaces, lined up": CLEAN.replace(",", "    "),
    "spaces and no header": CLEAN.partition("\n")[2].replace(",", " "),
    "spaces, from pandas": ' filename label split\n0 "cats/a 1.jpg" cat train\n'
    "1 café/b.jpg crème val",
    "accents apart": CLEAN.replace("è", "e\u0300"),
}


@pytest.mark.parametrize("way", AS_SAVED)
def test_a_file_reads_the_same_however_it_was_saved(read, way):
    assert [row[1:4] for row in read(AS_SAVED[way])] == EXPECTED


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id,diagnosis\n000c14,2\n001639,0\n", [("000c14", "2"), ("001639", "0")]),
        ('id,has_cactus\n="007",1\n', [("007", "1")]),
        ("000c14,2\n001639,0\n", [("000c14", "2"), ("001639", "0")]),
        ("bild;sorte\n1;rose\n2;tulpe\n", [("1", "rose"), ("2", "tulpe")]),
        ("id,filename,label\n1,a.jpg,cat\n", [("a.jpg", "cat")]),
        ("id,url,label\n1,http://localhost/a.jpg,cat\n", [("1", "cat")]),
        ("a.jpg,train\nb.jpg,test\n", [("a.jpg", "train"), ("b.jpg", "test")]),
        ("a.jpg,label\nb.jpg,image\n", [("a.jpg", "label"), ("b.jpg", "image")]),
        ("a.jpg;cat, big\nb.jpg;dog, small\n", [("a.jpg", "cat, big"), ("b.jpg", "dog, small")]),
        ("n01/a 1.JPEG 0\nn02/b.JPEG 1\n", [("n01/a 1.JPEG", "0"), ("n02/b.JPEG", "1")]),
        (
            "file,label\na.jpg,3\nb.jpg,3.0\nc.jpg,\n",
            [("a.jpg", "3"), ("b.jpg", "3"), ("c.jpg", None)],
        ),
        (
            "my photos/a.jpg 0\nmy photos/b.jpg 1\n",
            [("my photos/a.jpg", "0"), ("my photos/b.jpg", "1")],
        ),
        ("0056978 DC-8\n1025794 Boeing 707\n", [("0056978", "DC-8"), ("1025794", "Boeing 707")]),
        ('{"id": 7, "label": 3.0}\n{"id": 8, "label": NaN}', [("7", "3.0"), ("8", None)]),
        ("file label note\na.jpg  x\nb.jpg cat y\n", [("a.jpg", None), ("b.jpg", "cat")]),
        ("file;label\na.jpg;3,0\n", [("a.jpg", "3.0")]),
        ("Unnamed: 0,file,kind\n0,a.jpg,x\n", [("a.jpg", "x")]),
        ("label,file\ntotal,a.jpg\nTotal,1\n", [("a.jpg", "total")]),
        ("file,label,set\na.jpg,brick,castle 6080\n", [("a.jpg", "brick")]),
    ],
)
def test_the_usual_layouts_need_no_options(read, content, expected):
    assert [row[1:5] for row in read(content)] == [(*row, None, None) for row in expected]


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        ("cat NA nan NULL None", None, ["cat", None, None, None, "None"]),
        ("-1 0 1 2 -1.0", None, [None, "0", "1", "2", None]),
        ("-1 0 1", ["0", "1"], [None, "0", "1"]),
        ("-1 cat", None, [None, "cat"]),
        ("-1 -1", None, [None, None]),
        ("-1 1 NA -1.0", None, ["-1", "1", None, "-1"]),
        ("-1 -2 0", None, ["-1", "-2", "0"]),
        ("-1 0 1", ["-1", "0", "1"], ["-1", "0", "1"]),
    ],
)
def test_what_scripts_write_for_a_gap_is_no_label(read, labels, classes, expected):
    content = "file,label\n" + "".join(f"{n}.jpg,{x}\n" for n, x in enumerate(labels.split()))

    rows = with_gaps_unlabelled(lambda: read(content), classes, lambda _: "labels.csv")

    assert [row.label for row in sorted(rows)] == expected


def test_minus_one_beside_0_and_1_stops_unless_it_is_for_testing(read):
    rows = read("file,label\na.jpg,0\nb.jpg,1\nc.jpg,-1\n")

    with pytest.raises(DataError, match=r"t\.csv: row 4 has the label -1.*--classes"):
        list(with_gaps_unlabelled(lambda: rows, None, lambda _: "t.csv"))
    assert list(with_gaps_unlabelled(lambda: rows, None, lambda _: None))[-1].label is None


def test_the_lists_of_oxford_pets_and_celeba_are_read(read):
    pets = read(
        "#Image CLASS-ID SPECIES BREED ID\n" + "pug_1 26 2 16\npug_2 26 2 16\n" * 2,
        path_column="1",
        label_column="2",
    )
    faces = read("2\nHat Smile \n01.jpg -1  1\n02.jpg  1 -1\n", label_column="Smile")

    assert [row[1:3] for row in pets] == [("pug_1", "26"), ("pug_2", "26")]
    assert [row[1:3] for row in faces] == [("01.jpg", "1"), ("02.jpg", "-1")]


def test_a_key_that_only_late_lines_have_still_counts(read):
    lines = [f'{{"file": "{n}.jpg", "label": "a"}}' for n in range(1100)]

    rows = read("\n".join([*lines, '{"file": "z.jpg", "label": "a", "split": "test"}']))

    assert (rows[-1].row, rows[-1].split) == (1101, "test")


def test_an_automl_file_may_give_a_split_in_some_rows_only(read):
    rows = read(
        "gs://b/a.jpg,daisy\nTRAINING,gs://b/b.jpg,rose\nUNASSIGNED,gs://b/c.jpg,rose\n"
        "TEST,gs://b/d.jpg\n"
    )

    assert rows == [
        LabelRow(1, "gs://b/a.jpg", "daisy"),
        LabelRow(2, "gs://b/b.jpg", "rose", "train"),
        LabelRow(3, "gs://b/c.jpg", "rose"),
        LabelRow(4, "gs://b/d.jpg", None, "test"),
    ]


def test_columns_are_chosen_by_heading_or_by_number(read):
    expected = [LabelRow(2, "s1", "mel", None, "p7")]

    by_heading = {"path_column": "scan", "label_column": "DX", "group_column": "patient id"}
    by_number = {"path_column": "2", "label_column": "4", "group_column": "1"}

    assert read("patient_id,scan,label,dx\np7,s1,x,mel\n", **by_heading) == expected
    assert read("\np7,s1,x,mel\n", **by_number) == expected


def test_an_accent_far_into_a_file_decides_its_encoding(read):
    rows = "".join(f"{n}.jpg,cat,{'note' * 200}\n" for n in range(1500))

    for encoding in ("utf-8", "cp1252"):
        assert read(f"file,label,notes\n{rows}z.jpg,é,".encode(encoding))[-1].label == "é"


def test_a_label_file_may_be_in_a_bucket(gcs):
    gcs.put("labels.csv", CLEAN.encode("cp1252"))

    assert [row[1:4] for row in rows_of(gcs.path("labels.csv"))] == EXPECTED


def test_rows_past_the_sample_are_read_too(read):
    rows = read("file,label\n" + "".join(f"{n}.jpg,{n % 3}\n" for n in range(2500)))

    assert len(rows) == 2500
    assert rows[-1] == LabelRow(2501, "2499.jpg", "0")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\n.\\cats\\a 1.jpg,dog,train", "rows 2 and 5 give 'cats/a 1.jpg' two labels"),
        (CLEAN + "cats/a 1.jpg,cat,test", "rows 2 and 4 .* two splits, 'train' and 'test'"),
        (
            "file,label,class\na.jpg,x,y\n",
            "columns 2 and 3 could each hold the labels.*--label-col",
        ),
        ("id,healthy,rust\n1,0,7\n", "could each hold the labels.*2 'healthy', 3 'rust'"),
        ("before,after,label\na.jpg,b.jpg,x\n", "could each hold the paths.*--path-column"),
        ("gs://b/a.jpg,cat,dog\n", "could each hold the labels"),
        ("a.jpg\nb.jpg\n", "no column seems to hold the labels"),
        ("1;2,3\n4;5,6\n", "by commas or by semicolons"),
        (CLEAN + "c.jpg,big, cat,train\n", "row 4 has more cells"),
        (CLEAN + ",cat,train\n", "row 4 names no file"),
        (CLEAN + "c.jpg,cat,70%\n", "row 4 has the split '70%'"),
        (CLEAN + 'c.jpg,"c\nat",train\n', "row 4 has a line break"),
        ('file,label,notes\na.jpg,cat,"5 inch\nb.jpg,dog,\n', "row 2 has a cell that never ends"),
        ('file,label\na.jpg,"' + "x" * 200_000, "row 2 has a cell that never ends"),
        ("x" * 2_000_000, "over a million characters"),
        ('[{"file": "a.jpg", "label": 1}]', "line 1 isn't one whole JSON object.*lines=True"),
        ('{"file": "a.jpg", "label": 1}\n{"file": "b.jp', "line 2 isn't one whole JSON object"),
        ("file  label  note\na.jpg         x\nb.jpg  cat  y\n", "row 2 has too few cells"),
        ("image,mask\na.jpg,a.png\n", "no column seems to hold the labels.*'mask'"),
        ('{"file": {"0": "a.jpg"}, "label": {"0": 1}}', "line 1 isn't one whole JSON object"),
        ('file label\na.jpg "[1 0\n 1]"\n', "row 2 has a quote"),
        ("", "lists no images"),
        ("file,label\n", "lists no images"),
        (b"PK\x03\x04", "workbook.*CSV UTF-8"),
        ("file,label\na.jpg,ťava\n".encode("cp1250"), "line 2 .* not cp1252.*--text-encoding"),
        (CLEAN.encode("utf-16")[:-1], "cut off"),
        (CLEAN + "\0", "zero bytes"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_an_ambiguous_or_wrong_file_is_refused_with_the_cause(read, content, message):
    with pytest.raises(DataError, match=f"labels.csv: .*{message}"):
        read(content)


def test_a_column_that_is_not_there_is_answered_with_those_that_are(read):
    with pytest.raises(DataError, match=r"no column 'patient'.*'filename', 2 'label'.*--group-col"):
        read(CLEAN, group_column="patient")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(DataError, match=r"gone\.csv: there is no such file"):
        rows_of(tmp_path / "gone.csv")


def test_a_whole_number_is_one_group_with_or_without_its_point(read):
    groups = ["7.0", "7", "8", "8.00", "7.1", "7.10", "07", ""]
    table = "path,label,patient\n" + "".join(f"{n}.jpg,a,{g}\n" for n, g in enumerate(groups))

    found = [row.group for row in read(table, group_column="patient")]

    assert found == ["7.0", "7.0", "8", "8", "7.1", "7.10", "07", None]
