"""Label files and class lists: their encodings, their columns, and what their cells say."""

import math
from pathlib import Path
from typing import Any

from fuzz.targets import Checks, overwrite
from pipelines.labels.cells import MAX_FLOAT32, DecimalMarks, flag_in, number_in
from pipelines.labels.doubts import class_fault
from pipelines.labels.label_file import LabelFile, OpenTable, read_label_rows
from pipelines.labels.tags import read_tags
from tfrecord_kit.checking.export.file_names import FileNames
from tfrecord_kit.checking.export.table import ExportTable
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.class_list import read_class_list
from tfrecord_kit.format.features import Column, Image, features_of
from tfrecord_kit.format.text_file import encoding_warning

WORDS = [
    *(b"path", b"label", b"split", b"fold", b"tags", b"TRAIN", b"sep=;", b".jpg", b"\r\n", b'"'),
    *(b"\xff\xfe", b"\xef\xbb\xbf", b"NA", b"yes", b"['", b"']", b"\\u", b"e999", b",000", b"3.0"),
    *("\u2212".encode(), "\u202f".encode(), "\u0663".encode(), "\u00b2".encode(), b"total"),
]
_OPTIONS: tuple[dict[str, Any], ...] = (
    {},
    {"task": "multilabel"},
    {"task": "regression", "label_column": ["x", "y"]},
    {"label_column": ["x", "y"], "group_column": "4"},
    {"split_column": "fold", "columns": ["x"]},
    {"text_encoding": "shift_jis"},
    {"columns": ["x:float32", "y:category"]},
)


def _label_file(data: bytes, folder: Path) -> None:
    """The first byte chooses the options."""
    options = dict(_OPTIONS[int.from_bytes(data[:1]) % len(_OPTIONS)])
    task = options.pop("task", None)
    file = LabelFile(overwrite(folder / "labels.csv", data[1:]), **options)
    rows = list(read_label_rows([OpenTable(file, task)], task))
    assert len({(row.path, repr(row.values)) for row in rows}) == len({r.path for r in rows}) > 0
    cells = {row.label for row in rows if isinstance(row.label, str)}
    if task == "multilabel":
        assert all(all(tags) for tags in read_tags(cells, ()).values())
    else:
        class_fault(dict.fromkeys(cells, 1))


def _numbers(data: bytes, _folder: Path) -> None:
    """A column, with none of a table's cost."""
    cells, marks = data.decode(errors="replace").split("\n"), DecimalMarks()
    for cell in cells:
        marks.add(cell)
        flag_in(cell)
    marks.doubt()
    for cell in cells:
        number = number_in(cell, thousands=marks.thousands)
        assert number is None or (math.isfinite(number) and abs(number) <= MAX_FLOAT32)
    class_fault(dict.fromkeys(cells, 1))


def _class_list(data: bytes, folder: Path) -> None:
    path = overwrite(folder / "classes.txt", data)
    names = read_class_list(path)
    assert all(names)
    assert len(set(names)) == len(names)
    encoding_warning(path, names)


def _exported(data: bytes, folder: Path) -> None:
    """Each part is an id and a caption, which must come back from an export's table."""
    texts = list(filter(None, data.decode(errors="replace").split("\x1e")))
    column, names = Column(key="c", dtype="text"), FileNames()
    schema = RecordSchema(features=features_of(Image(), None, columns={"c": column}))
    table, paths = ExportTable(schema, has_labels=False), []
    lines = [table.header()]
    for text in texts:
        paths.append("train/" + names.new_image("train", text, "png"))
        lines.append(table.row(paths[-1], text, "train", None, [], {"c": text}))
    assert len({path.lower() for path in paths}) == len(paths)
    assert all(path.count("/") == 1 and "/." not in path for path in paths)
    path = overwrite(folder / "metadata.csv", b"".join(lines))
    file = LabelFile(path, path_column="file_name", label_column="", columns=[column])
    try:
        rows = list(read_label_rows([OpenTable(file, None)], None)) if texts else []
    except DataError as error:
        raise AssertionError(error) from error
    assert [row.path for row in rows] == paths
    values = [(row.columns or {})["c"].value for row in rows]
    assert [value if isinstance(value, str) else value[0] for value in values] == texts


_TABLE = "path,label,split\na/1.jpg,café,train\n'b 2.png',\"d,og\",val\n"
CHECKS: Checks = {
    _label_file: [
        b"\0" + _TABLE.encode(),
        b"\0" + _TABLE.replace(",", ";").encode("utf-16"),
        b"\0TRAIN,gs://b/a.jpg,cat\r\n",
        b"\0a b.jpg 1\nc.jpg 2.0\n",
        b'\0{"file": "a.jpg", "label": 1, "m": {"x": null}}\n{"file": "b.jpg", "is_valid": true}',
        b"\x012\nHat Smile\na.jpg -1  1\nb.jpg 1 -1\n",
        b"\1id,tags\na.jpg,\"['r\\'d', 'b']\"\nb.jpg,x|y\nc.jpg,x y\nd.jpg,[1 2.0]\n",
        b'\1id;tags\na.jpg;["\\u00e9"]\n',
        b"\2path;x;y\na.jpg;1.234,5;-2e3\nb.jpg;1.25;7\nc.jpg;NA;\n",
        b"\3path,x,y,patient\na.jpg,1,no,7\nb.jpg,0.0,TRUE,8\n",
        b'\4path,label,fold,x\na.jpg,c,0,="007"\nb.jpg,d,fold 1,1\nc.jpg,d,NA,some\n',
        b'\6path,caption,x,y\na.jpg,"[""p"", ""q""]","[1, 2]",NA\na.jpg,r,"[1, 2]",NA\n',
        b"\5" + "a.jpg\t猫\n".encode("shift_jis"),
    ],
    _exported: [b"../a.JPG\x1eA.png\x1e=1+1\x1e'=1\x1e [x]\n"],
    _numbers: [b"1,234\n980\n-1.5e3\n1'000'000.5\nyes\n.5"],
    _class_list: [b'cat\r\n"dog",,\n\ncaf\xe9\n', "cat\ndog".encode("utf-16-be")],
}
