"""Archives, WebDataset and Parquet's metadata.

A tar's checksums would stop most changes, so two parsers get a tar that is built from the input.
"""

import gzip
import io
import tarfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

import pyarrow
import pyarrow.parquet

from fuzz.targets import Checks, overwrite
from pipelines.job.monitor import JobMonitor
from pipelines.options import ShardOptions
from pipelines.planning.column_types import values_of
from pipelines.source_image import Loader, SourceImage
from pipelines.sources.layout import divide
from pipelines.sources.opened import OpenedSource
from pipelines.sources.packed.archives import find_archive, list_archive, open_archive
from pipelines.sources.packed.fields import FieldChoices
from pipelines.sources.packed.parquet import open_parquet
from pipelines.sources.packed.scratch import Scratch
from pipelines.sources.packed.webdataset import open_webdataset
from tfrecord_kit.errors import DataError
from tfrecord_kit.images import RejectedImage
from tfrecord_kit.storage.archives import inner_files

WORDS = [
    *(b"PK\x01\x02", b"PK\x03\x04", b"PK\x05\x06", b"PK\x06\x06", b"PK\x06\x07", b"ustar"),
    *(b"../", b"train/", b".jpg", b".cls", b".json", b".tar", b"__MACOSX/", b"\t1", b"\t2"),
    *(b"test/", b"seg_val/", b".label", b".npy", b"\x93NUMPY"),
    *(b'"label"', b'"_type"', b'"feature"', b'"names"', b'"split"', b"null", b"[]", b"{}", b"NaN"),
]
_CHOICES = FieldChoices(None, None, (), None, None)
_OPTIONS = ShardOptions()
_SETTINGS = (
    (_CHOICES, _OPTIONS),
    (FieldChoices(None, "label", ["x"], "g", "fold"), ShardOptions(task="multilabel")),
    (FieldChoices(None, ["x", "y"], (), None, None), ShardOptions(task="regression")),
    (FieldChoices(None, ["x", "y"], (), None, None), _OPTIONS),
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


def _scratch(folder: Path) -> Scratch:
    return Scratch(str(folder / "dest"), _OPTIONS)


def _read(source: OpenedSource) -> None:
    _load_all((image for part in source.parts for image in source.list_part(part)), source.loader)


def _load_all(images: Iterable[SourceImage], loader: Loader) -> None:
    for image in list(images):
        values_of(image)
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
    ],
    _parquet_metadata: [
        b'{"info": {"features": {"label": {"_type": "ClassLabel", "names": ["a", "b"]}}}}',
        b'{"features": {"image": {"_type": "Image"}, "t": [{"_type": "List", "feature": {}}]}}',
    ],
}
