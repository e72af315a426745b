"""Archives, WebDataset, Parquet's metadata and pages, and the lists of their splits.

A tar's checksums would stop most changes, so two parsers get a tar that is built from the input.
"""

import gzip
import io
import tarfile
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pyarrow
import pyarrow.parquet

from fuzz.targets import Checks, overwrite
from pipelines.job.monitor import JobMonitor
from pipelines.options import ShardOptions
from pipelines.planning.column_types import flat_values, values_of
from pipelines.source_image import Loader, SourceImage
from pipelines.sources.layout import divide
from pipelines.sources.opened import OpenedSource
from pipelines.sources.packed import parquet_pages
from pipelines.sources.packed.archives import find_archive, list_archive, open_archive
from pipelines.sources.packed.fields import FieldChoices
from pipelines.sources.packed.parquet import open_parquet
from pipelines.sources.packed.scratch import Scratch
from pipelines.sources.packed.split_lists import listed_splits
from pipelines.sources.packed.webdataset import open_webdataset
from tfrecord_kit.errors import DataError
from tfrecord_kit.images import RejectedImage
from tfrecord_kit.storage.archives import inner_files

WORDS = [
    *(b"PK\x01\x02", b"PK\x03\x04", b"PK\x05\x06", b"PK\x06\x06", b"PK\x06\x07", b"ustar"),
    *(b"../", b"train/", b".jpg", b".cls", b".json", b".tar", b"__MACOSX/", b"\t1", b"\t2"),
    *(b"test/", b"seg_val/", b".label", b".npy", b"\x93NUMPY"),
    *(b'"label"', b'"_type"', b'"feature"', b'"names"', b'"split"', b"null", b"[]", b"{}", b"NaN"),
    *(b".txt", b".mask.png", b"\\ud83d", b"'descr':[('a','<U1')]", b"<M8[s]"),
]
_CODECS = ("UNCOMPRESSED", "SNAPPY", "GZIP", "ZSTD", "LZ4", "BROTLI")
parquet_pages.MAX_FILE_BYTES = 40  # type: ignore[attr-defined]
_CHOICES = FieldChoices(None, None, (), None, None)
_OPTIONS = ShardOptions()
_SETTINGS = (
    (_CHOICES, _OPTIONS),
    (FieldChoices(None, "label", ["x"], "g", "fold"), ShardOptions(task="multilabel")),
    (FieldChoices(None, ["x", "y"], (), None, None), ShardOptions(task="regression")),
    (FieldChoices(None, ["x", "y"], (), None, None), _OPTIONS),
    (_CHOICES, ShardOptions(task="segmentation")),
)


def _archive(data: bytes, folder: Path) -> None:
    path = overwrite(folder / "archive", data)
    if archive := find_archive(path, _scratch(folder), None):
        tree, warnings = open_archive(archive, JobMonitor())
        tasks = divide(tree, has_label_file=False, classes=None)
        _load_all(list_archive(archive, tree, tasks, warnings), archive.loader())


def _tree(data: bytes, folder: Path) -> None:
    _archive(_tar_of(data), folder)


def _inner_file(data: bytes, folder: Path) -> None:
    inner_files._read.cache_clear()
    inner_files.read_inner_file(overwrite(folder / "archive", _tar_of(data)) + "/labels.csv")


def _webdataset(data: bytes, folder: Path) -> None:
    """The first byte chooses the options."""
    choices, options = _SETTINGS[int.from_bytes(data[:1]) % len(_SETTINGS)]
    path = overwrite(folder / "shard.tar", _tar_of(data[1:]))
    _read(open_webdataset(path, choices, options, _scratch(folder), None))


def _parquet_metadata(data: bytes, folder: Path) -> None:
    rows = {"image": [{"bytes": b"\xff\xd8"}], "label": [1]}
    stream = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(rows, metadata={"huggingface": data}), stream)
    path = overwrite(folder / "a", stream.getvalue())
    options = ShardOptions(dry_run=True)
    _read(open_parquet(path, _CHOICES, options, Scratch(str(folder), options)))


def _parquet_pages(data: bytes, folder: Path) -> None:
    """The first byte chooses the codec. The rest are a column's pages, under a low limit."""
    chunk = SimpleNamespace(
        physical_type="BYTE_ARRAY",
        compression=_CODECS[int.from_bytes(data[:1]) % len(_CODECS)],
        total_uncompressed_size=10_000,
        total_compressed_size=len(data) - 1,
        dictionary_page_offset=None,
        data_page_offset=1,
    )
    with suppress(pyarrow.ArrowException, OSError, OverflowError):  # The caller explains these.
        parquet_pages.has_oversized_cell(overwrite(folder / "pages", data), chunk)


def _split_lists(data: bytes, folder: Path) -> None:
    """The input is tried as timm's list, in JSON and in YAML, and as a card's front matter."""
    files = {"_info.json": data, "_info.yaml": data, "README.md": b"---\n%s\n---" % data}
    for name, contents in files.items():
        (root := folder / name).mkdir(exist_ok=True)
        overwrite(root / name, contents)
        paths = [str(root / f"{number}.tar") for number in range(2)]
        with suppress(DataError):
            splits = listed_splits(str(root), paths, is_whole=True)
            assert splits.keys() <= {*paths}
            assert all(splits.values())


def _scratch(folder: Path) -> Scratch:
    return Scratch(str(folder / "dest"), _OPTIONS)


def _read(source: OpenedSource) -> None:
    _load_all((image for part in source.parts for image in source.list_part(part)), source.loader)


def _load_all(images: Iterable[SourceImage], loader: Loader) -> None:
    for image in list(images):
        for value in flat_values(values_of(image)).values():
            if isinstance(value, str):
                value.encode()  # As its record will.
        if not (image.ignored or image.rejected):
            try:
                assert len(loader.load(image)) == image.size
            except RejectedImage:
                pass
            except DataError as error:
                raise AssertionError("an image that was listed can't be loaded") from error


def _tar_of(lines: bytes) -> bytes:
    """Each line is a name, a tab, a type (1 and 2 are links), and the contents or the target."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for line in lines.split(b"\n")[:30]:
            name, _, rest = line.partition(b"\t")
            info, contents = tarfile.TarInfo(name.decode(errors="surrogateescape")), rest[1:]
            if rest[:1] in (tarfile.LNKTYPE, tarfile.SYMTYPE):
                info.type, info.linkname = rest[:1], contents.decode(errors="surrogateescape")
            else:
                info.size = len(contents)
            tar.addfile(info, io.BytesIO(contents))
    return stream.getvalue()


def _zip(method: int) -> bytes:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name in ("a/1.jpg", "b/é"):
            archive.writestr(zipfile.ZipInfo(name), b"\xff\xd8" * 20, method)
    return stream.getvalue()


def _pages(codec: str, **options: Any) -> bytes:
    stream, table = io.BytesIO(), pyarrow.table({"a": [b"ab" * 15, None, b"c" * 30]})
    compression = codec.replace("UNCOMPRESSED", "NONE")
    pyarrow.parquet.write_table(table, stream, compression=compression, **options)
    size = pyarrow.parquet.read_metadata(stream).row_group(0).column(0).total_compressed_size
    return bytes([_CODECS.index(codec)]) + stream.getvalue()[4 : 4 + size]


_NPY = b"\x93NUMPY\1\0\x32\0{'descr':'|u1','fortran_order':False,'shape':(1,)}\1"
_TREE = b"a/1.jpg\t0\xff\xd8\nb/x\t0\xff\xd8\nb/2.jpg\t1a/1.jpg\nc\t2a\na/up\t2../b"
_SAMPLE = b"0.jpg\t0\xff\xd8\n0.json\t0"
_TAR = _tar_of(b"a/1.jpg\t0\xff\xd8")[:2048]
CHECKS: Checks = {
    _archive: [*map(_zip, (0, 8, 12, 14)), _TAR, gzip.compress(_TAR, mtime=0)],
    _tree: [_TREE],
    _inner_file: [b"top/labels.csv\t0a,b\ntop/a/labels.csv\t1top/labels.csv"],
    _webdataset: [
        b'\0000.jpg\t0\xff\xd8\n0.cls\t01\n1.json\t0{"cls": 2, "split": "val"}\n1.jpg\t10.jpg',
        b'\1%s{"label": ["a", 2.0], "x": [[1, 2.5]], "g": 7, "fold": 1}' % _SAMPLE,
        b'\2%s{"x": 0.5, "y": 2, "meta": {"z": null}}' % _SAMPLE,
        b'\3%s{"x": 0, "y": true}' % _SAMPLE,
        b"\4a.jpg\t0\xff\xd8\na.mask.png\t0\x89PNG\nb.jpg\t0\xff\xd8",
        b"\0cat.1.jpg\t0\xff\xd8\ncat.1.cls\t00\ncat.2.jpg\t0\xff\xd8\ncat.2.cls\t0-1",
        b"\0a.jpg\t0\xff\xd8\na.txt\t0A caption.",
        b"\0a.jpg\t0\xff\xd8\na.cls.npy\t0" + _NPY,
    ],
    _parquet_pages: [
        *map(_pages, _CODECS),
        *(_pages(c, use_dictionary=False, data_page_version="2.0") for c in _CODECS[:2]),
        _pages(_CODECS[0], use_dictionary=False),
    ],
    _split_lists: [
        b'{"splits": {"train": {"filenames": "{0..0}.tar"}, "val": {"filenames": ["1.tar"]}}}',
        b"configs:\n- data_files:\n  - split: train\n    path: 0*\n  - {split: a.b, path: [1*]}",
    ],
    _parquet_metadata: [
        b'{"info": {"features": {"label": {"_type": "ClassLabel", "names": ["a", "b"]}}}}',
        b'{"features": {"image": {"_type": "Image"}, "t": [{"_type": "List", "feature": {}}]}}',
    ],
}
