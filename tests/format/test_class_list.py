import pytest

from tfrecord_kit.errors import DataError
from tfrecord_kit.format.class_list import read_class_list

CLEAN = "tulip\nrosé\nshark, great white\n"


def read(tmp_path, content):
    path = tmp_path / "classes.txt"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_class_list(str(path))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "id,name\n" + CLEAN,
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        CLEAN.replace("\n", " \r\n\r\n"),
        'tulip,,\n,,\nrose\u0301,,\n"shark, great white",,',
    ],
)
def test_a_class_list_keeps_its_order_however_it_was_saved(tmp_path, content):
    assert read(tmp_path, content) == ["tulip", "rosé", "shark, great white"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "tulip", "lines 1 and 4 both name the class 'tulip'"),
        ("Class name\n" + CLEAN, "may be a heading"),
        ("\n\n", "lists no classes"),
    ],
)
def test_a_list_that_would_give_wrong_labels_is_refused(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, content)


def test_a_class_that_looks_like_a_heading_can_be_quoted(tmp_path):
    assert read(tmp_path, '"label"\nlogo\n') == ["label", "logo"]


def test_a_file_too_large_for_a_class_list_is_refused_unread(tmp_path):
    with open(tmp_path / "video.mp4", "wb") as file:
        file.truncate(10**9)

    with pytest.raises(DataError, match="over the limit"):
        read_class_list(str(tmp_path / "video.mp4"))
