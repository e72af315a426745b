"""Writing, as whole processes: start-up counts, for us and for the peers."""

import json
import os
import shutil
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.harness.commands import Command
from benchmarks.harness.context import TFRK, BenchmarkError, Context, run
from benchmarks.harness.rounds import Contender, Row
from benchmarks.harness.targets import Limit, Slowdown, Speedup
from benchmarks.harness.written import describe_records
from benchmarks.inputs import datasets

_MANY_PHOTOS = 10 * datasets.FLOWERS  # Enough that starting up decides no ratio.
_LARGE_PHOTOS = 200


def _writer(
    context: Context,
    source: Path,
    program: list[object],
    *options: object,
    photos: Path | None = None,
) -> Command:
    """`photos` is the folder that an archive was made from."""
    dest = context.scratch() / "records"
    class_counts = list(
        Counter(path.parent for path in datasets.jpegs_in(photos or source)).values()
    )
    return Command(
        [*program, source, dest, *options],
        output=dest,
        check=lambda _printed: describe_records(dest, class_counts=class_counts),
    )


def _ours(context: Context, source: Path, *options: object) -> Command:
    return _writer(context, source, [TFRK, "shard", "images"], *options)


def _peer(context: Context, source: Path, module: str, *options: object) -> Command:
    program: list[object] = [sys.executable, "-m", f"benchmarks.contenders.{module}"]
    return _writer(context, source, program, *options)


def _photos(context: Context, count: int = _MANY_PHOTOS) -> Path:
    return datasets.photos(context, context.sized(count, smoke=200))


def _copy(context: Context) -> dict[str, Contender]:
    source = _photos(context)
    return {"ours": _ours(context, source), "TFDS": _peer(context, source, "tensorflow.tfds")}


def _resize(context: Context) -> dict[str, Contender]:
    source = _photos(context)
    return {
        "ours": _ours(context, source, "--resize", 192),
        "codelab": _peer(context, source, "tensorflow.codelab", 192),
    }


def _small(context: Context) -> dict[str, Contender]:
    source = _photos(context, datasets.FLOWERS)  # Stock Beam holds them all, several times over.
    return {"ours": _ours(context, source), "stock Beam": _peer(context, source, "stock_beam")}


def _large(context: Context) -> dict[str, Contender]:
    source = datasets.large_photos(context, context.sized(_LARGE_PHOTOS, smoke=5))
    return {
        "ours": _ours(context, source, "--resize", 192),
        "codelab": _peer(context, source, "tensorflow.codelab", 192),
    }


def _archive(context: Context) -> dict[str, Contender]:
    folder = datasets.original_photos(context)
    sources = {"folder": folder, "zip": datasets.zip_file(context), "tar": datasets.tar(context)}
    program: list[object] = [TFRK, "shard", "images"]
    return {name: _writer(context, path, program, photos=folder) for name, path in sources.items()}


def _update(context: Context) -> dict[str, Contender]:
    before, folder = _photos(context), context.scratch()
    source, base, dest = folder / "photos", folder / "base", folder / "records"
    shutil.copytree(before, source, copy_function=os.link)
    run(TFRK, "shard", "images", source, base)
    photos = datasets.jpegs_in(source)
    for number, photo in enumerate(photos[: len(photos) // 100]):
        # A comment in its header makes it a file that the dataset has never seen.
        data, comment = photo.read_bytes(), b"\xff\xfe\x00\x08%06d" % number
        photo.with_name(f"new{number}.jpg").write_bytes(data[:2] + comment + data[2:])
    class_counts = list(Counter(path.parent for path in datasets.jpegs_in(source)).values())

    def check(_printed: str) -> dict[str, Any]:
        files = [path.stat() for path in dest.iterdir()]
        written = sum(file.st_size for file in files if file.st_nlink == 1)
        figures = {"share_rewritten": written / sum(file.st_size for file in files)}
        return describe_records(dest, class_counts=class_counts) | {"figures": figures}

    return {
        "update": Command(
            [TFRK, "shard", "images", source, dest, "--update"],
            prepare=lambda: shutil.copytree(base, dest, copy_function=os.link),
            output=dest,
            check=check,
        ),
        "full write": _ours(context, source),
    }


def _plan(context: Context) -> dict[str, Contender]:
    count = context.sized(1_000_000, smoke=2000)
    source, dest = datasets.tiny_files(context, count), context.scratch() / "records"
    argv = [TFRK, "shard", "images", source, dest, "--dry-run", "--json"]
    return {"ours": Command(argv, check=_plans(count))}


def _plans(count: int) -> Callable[[str], dict[str, Any]]:
    def check(printed: str) -> dict[str, Any]:
        found = json.loads(printed)["found"]
        if found != count:
            raise BenchmarkError(f"The plan has {found:,} files, and should have {count:,}.")
        return {"images": found}

    return check


def _help(_context: Context) -> dict[str, Contender]:
    return {"ours": Command([TFRK, "--help"]), "bare Python": Command([sys.executable, "-c", ""])}


ROWS = [
    Row(
        name="write-copy",
        title="Write 36,700 photos as they are",
        unit="s",
        contenders=_copy,
        targets=(
            Speedup(over="TFDS", at_least=2.2, aim=4),
            Limit(figure="largest_process_bytes", at_most=500e6),
        ),
    ),
    Row(
        name="write-resize",
        title="Write 36,700 photos, resized to 192 px",
        unit="s",
        contenders=_resize,
        targets=(Speedup(over="codelab", at_least=2.5, aim=4),),
    ),
    Row(
        name="write-small",
        title="Write 3,670 photos as they are",
        unit="s",
        contenders=_small,
        targets=(Speedup(over="stock Beam", at_least=4),),
    ),
    Row(
        name="write-large",
        title=f"Write {_LARGE_PHOTOS} photos of 12 megapixels, resized to 192 px",
        unit="s",
        contenders=_large,
        targets=(Speedup(over="codelab", at_least=2.5),),
    ),
    Row(
        name="write-archive",
        title="Write 3,670 photos from an archive",
        unit="s",
        contenders=_archive,
        targets=tuple(Slowdown(of=kind, over="folder", at_most=1.2) for kind in ("zip", "tar")),
    ),
    Row(
        name="write-update",
        title="Add 1% to 36,700 photos",
        unit="s",
        contenders=_update,
        targets=(
            Speedup(of="update", over="full write", at_least=3),
            Limit(of="update", figure="share_rewritten", at_most=0.1),
        ),
    ),
    Row(
        name="write-plan",
        title="Plan a million tiny files",
        unit="s",
        contenders=_plan,
        targets=(Limit(figure="peak_bytes", at_most=2e9),),
        repeats=1,
    ),
    Row(
        name="help",
        title="tfrk --help",
        unit="s",
        contenders=_help,
        targets=(Limit(at_most=0.3, aim=0.1),),
        repeats=11,
    ),
]
