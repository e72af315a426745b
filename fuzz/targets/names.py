"""Names: those of splits and their slices, of a download's files, and of a bucket's objects."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from unittest import mock

from fuzz.targets import Checks
from pipelines.sources.packed.numbering import check_no_gaps, check_none_twice
from tfrecord_kit.dataset.slices import parse_slices
from tfrecord_kit.format import split_names
from tfrecord_kit.storage.s3 import bucket

WORDS = [b"train[", b"all", b"shard", b"%:", b"]+", b"-of-00002", b" copy", b"held-out", b"//"]
_MAX_NAMES, _MAX_NAME_LENGTH, _PAGE_SIZE = 30, 255, 2
_SHARD_COUNTS = 3, 0, 7
_DESCRIBED = {"Size": 1, "ETag": "e", "LastModified": datetime.fromtimestamp(0, UTC)}


def _slices(data: bytes, _folder: Path) -> None:
    for each in parse_slices(data.decode(errors="replace"), ("train", "a+b")):
        with suppress(ValueError):
            begin, end = each.bounds(_SHARD_COUNTS)
            assert 0 <= begin <= end <= sum(_SHARD_COUNTS)


def _file_names(data: bytes, _folder: Path) -> None:
    names = _names_in(data)
    for name in names:
        for split in split_names.split_in(name), split_names.joined_split(name):
            assert split in (None, "train", "validation", "test", "holdout")
        split_names.other_words(name)
        storable = split_names.storable_split(name)
        assert storable.isascii()
        assert split_names.storable_split(storable) == storable
    check_none_twice(names)
    check_no_gaps(names)


class _Bucket:
    """Stands in for the S3 client, with short pages."""

    def __init__(self, names: list[str]) -> None:
        self._names = names

    def list_objects_v2(self, **asked: str) -> dict[str, Any]:
        keys = [name for name in self._names if name > asked.get("StartAfter", "")]
        listed = sorted({*map(_top_of, keys)} if "Delimiter" in asked else keys)
        rest = [name for name in listed if name > asked.get("ContinuationToken", "")]
        page = rest[:_PAGE_SIZE]
        folders = [name for name in page if "Delimiter" in asked and name.endswith("/")]
        return {
            "Contents": [{"Key": name, **_DESCRIBED} for name in page if name not in folders],
            "CommonPrefixes": [{"Prefix": name} for name in folders],
            "NextContinuationToken": page[-1] if rest[_PAGE_SIZE:] else None,
        }


def _s3_listing(data: bytes, _folder: Path) -> None:
    """However the pages and ranges fall, each name is listed once."""
    names = _names_in(data)
    with mock.patch.object(bucket, "request", lambda _path, _action, send: send(_Bucket(names))):
        for delimiter, expected in ("", names), ("/", sorted({*map(_top_of, names)})):
            pages = list(bucket._pages_of("s3://bucket", delimiter))
            listed = [item["name"] for page in pages for item in page.objects]
            assert sorted(listed + [name for page in pages for name in page.folders]) == expected


def _names_in(data: bytes) -> list[str]:
    lines = data.decode(errors="replace").splitlines()[:_MAX_NAMES]
    return sorted({line[:_MAX_NAME_LENGTH] for line in lines if line})


def _top_of(name: str) -> str:
    return "".join(name.partition("/")[:2])


CHECKS: Checks = {
    _slices: [b"train[:10%]+a[1:-1_0]", b"train[ -2.5% : ]", b"train[1shard]+all", b"a[:2shard]"],
    _file_names: [b"a/mySegTest-000.tar\na/mySegTest-001.tar.gz\nval-00000-of-00001.parquet"],
    _s3_listing: [b"a\nb/\nb/1\nb/2\nc//d\nc0\ne\nf1\nf2\nf3/x\ng\nh\ni0\ni1/a\ni1/b\nj"],
}
