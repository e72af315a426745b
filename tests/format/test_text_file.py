import pytest

from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.format import text_file
from tfrecord_kit.format.text_file import encoding_warning, read_lines


@pytest.fixture
def file(tmp_path):
    return tmp_path / "names.txt"


def names_in(file, encoding=None):
    return [line.strip() for line in read_lines(str(file), max_bytes=10**6, encoding=encoding)]


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        *(("кошка", "cp1251"), ("кошка", "koi8-r"), ("żółw", "cp1250"), ("γάτα", "cp1253")),
        *(("ねこ", "shift_jis"), ("猫咪", "gbk"), ("고양이", "euc-kr"), ("été", "mac-roman")),
    ],
)
def test_a_legacy_encoding_is_never_guessed_in_silence_and_reads_when_named(file, name, encoding):
    file.write_bytes(f"dog\n{name}\n".encode(encoding))

    try:
        names = names_in(file)
        message = encoding_warning(str(file), names)
        assert repr(names[1]) in message
    except DataError as error:
        message = str(error)

    assert "--text-encoding" in message
    assert names_in(file, encoding) == ["dog", name]


@pytest.mark.parametrize(
    ("text", "encoding", "warned"),
    [
        ("MZ\nID3", "ascii", False),
        *(("été\nhiver", marked, False) for marked in ("utf-8", "utf-8-sig", "utf-16", "utf-32")),
        *(("été\nhiver", guessed, True) for guessed in ("cp1252", "utf-16-le", "utf-16-be")),
    ],
)
def test_only_a_guess_gets_a_warning(file, text, encoding, warned):
    file.write_bytes(text.encode(encoding))

    assert names_in(file) == text.split()
    assert bool(encoding_warning(str(file), text.split())) == warned


@pytest.mark.parametrize("text", ["кошка", "ЛИЦЯ ДЮЖ", "ёж", "да", "Д Б", "cat кот", "imgдичь1"])
@pytest.mark.parametrize("encoding", ["cp1251", "koi8-r"])
def test_cyrillic_is_never_read_as_western(file, text, encoding):
    file.write_bytes(f"file,label\n1.png,{text}\n".encode(encoding))

    with pytest.raises(DataError, match="--text-encoding"):
        names_in(file)


@pytest.mark.parametrize(
    "text", ["é", "maçã ação", "à côté é", "«à» “été” 5€ 20°", "jäääär", "Ärger Ö Ü", "3 × 4"]
)
def test_western_text_needs_no_flag(file, text):
    file.write_bytes(f"dog\n{text}\n".encode("cp1252"))

    assert names_in(file) == ["dog", text]


def test_past_the_sample_utf_8_reads_and_other_bytes_are_refused_by_line(file, monkeypatch):
    monkeypatch.setattr(text_file, "_SAMPLE_BYTES", 100)
    text = "a.jpg,x\n" * 5000 + "été\n"

    file.write_bytes(text.encode())
    assert names_in(file)[-1] == "été"
    file.write_bytes(text.encode("cp1252"))
    with pytest.raises(DataError, match=r"line 5001 .*--text-encoding"):
        names_in(file)


def test_a_named_encoding_that_does_not_exist_or_does_not_fit_is_refused(file):
    file.write_bytes("été\n".encode("cp1252"))

    for unknown in ("klingon", "base64"):
        with pytest.raises(OptionError, match=f"--text-encoding .* not '{unknown}'"):
            names_in(file, unknown)
    for wrong in ("utf-8", "utf-16"):
        with pytest.raises(DataError, match=f"line 1 .* not {wrong}"):
            names_in(file, wrong)


@pytest.mark.parametrize("start", ["utf-8", "utf-8-sig"])
def test_a_file_in_two_encodings_is_refused_and_then_shows_its_line(file, start):
    file.write_bytes("été\n".encode(start) + "forêt\n".encode("cp1252"))

    with pytest.raises(DataError, match="not UTF-8"):
        names_in(file)
    with pytest.raises(DataError, match=r"line 2 .* not utf-8"):
        names_in(file, "utf-8")
