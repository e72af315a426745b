"""Names the `shard` command that reads a source which was given to another."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice

from pipelines.sources.folders import ImageFolder, ListingTask
from tfrecord_kit.errors import DataError, option
from tfrecord_kit.format.naming import MANIFEST, TFDS_INFO
from tfrecord_kit.images import has_image_extension
from tfrecord_kit.storage import base_name, storage_for
from tfrecord_kit.storage.listing import is_hidden, visible_files

_FILES_LOOKED_AT = 200
_MAX_ILLUSTRATIONS = 10  # Such as the pictures of a README.
_ADVICE = {
    "images": "For image files, in a folder or an archive, use `tfrk shard images`",
    "parquet": "For Parquet files, use `tfrk shard parquet`",
    "webdataset": (
        "For the tars of a WebDataset, use `tfrk shard webdataset`. For one tar of images, give "
        "that file to `tfrk shard images`"
    ),
    "zip": "For a zip, use `tfrk shard images` on that file",
    "mnist": "For files in MNIST's format, use `tfrk shard mnist DEST --source FOLDER`",
    "tfds": "For a dataset that TFDS prepared, use `tfrk shard tfds` or `tfrk shard records`",
    "records": (
        "To write TFRecords anew, use `tfrk shard records`. `open_dataset` reads them as they are"
    ),
}
_NAMES = {
    "parquet": r"\.(parquet|parq|pq)$",
    "webdataset": r"\.(tar(\.(gz|bz2|xz|zstd?))?|tgz)$",
    "zip": r"\.zip$",
    "mnist": r"idx\d-ubyte",
    "records": r"tfrec|\.records?\b|\.array_record|-\d+-of-\d+$",
}
_FOLDERS_LOOKED_AT = 16
_ROLES = re.compile(
    r"(?i)(jpeg)?images?|imgs?|imagesets|masks?|labels?|annotations?|segmentation\w*|voc\w*"
    r"|(train|val|test)\w*"
)
# Each is searched for in the sorted paths, one on each line.
_BESIDE_IMAGES = r"^(?P<top>.*/)(images?|imgs?)/$(?s:.*)^(?=(?P=top)(masks?|labels?)/)/"
_ANNOTATIONS = (
    ("coco", r"^/(?P<path>(.*/)?(.*coco.*|(instances|captions)_.*|annotations|trainval)\.json)$"),
    ("voc", r"^/(?P<path>(.*/)?annotations/.*\.xml|.*\.xml(?=\n.*\.(jpe?g|png)\n.*\.xml))$"),
    ("yolo", _BESIDE_IMAGES + r"(?P<path>.*\.txt)$"),
    ("masks", _BESIDE_IMAGES + r"(?P<path>.*\.(png|jpe?g|tiff?|bmp|gif))$"),
    ("masks", r"^/(?P<path>.*_mask\.png)$"),
)


def advice_for(path: str, otherwise: str = "Check the path.", *, tried: str) -> str:
    """The fix, as a sentence, for a file or folder that a command found nothing in."""
    entry = storage_for(path).stat(path)
    paths = (file.path for file in visible_files(path)) if entry and entry.is_dir else [path]
    kind = _kind_of(islice(paths, _FILES_LOOKED_AT)) if entry else None
    return f"{_ADVICE[kind]}." if kind and kind != tried else otherwise


def check_holds_image_files(source: ImageFolder) -> None:
    """Refuses a folder whose images are all packed in files of another kind."""
    packed = sorted(path for path in _first_files(source) if not has_image_extension(path))
    if (kind := _kind_of(packed)) is None:
        return
    is_series = any(re.search(r"-\d+-of-\d+|-\d{3,}\.tar$", path) for path in packed)
    images = (
        image
        for image in source.images(ListingTask(path=source.root), page=32)
        if not image.ignored
    )
    if next(islice(images, _MAX_ILLUSTRATIONS if is_series else 0, None), None) is None:
        example = next(path for path in packed if _kind_of_file(path) not in (None, "images"))
        unpack = "" if source.storage_path == source.root else "Unpack it first. "
        raise DataError(
            f"{source.storage_path}: its images aren't files of their own, and it holds "
            f"{source.id_of(example)}. {unpack}{_ADVICE[kind]}."
        )


def check_is_no_webdataset(source: ImageFolder, *, has_classes: bool) -> None:
    """Refuses a tar whose images have their labels in files beside them."""
    if source.storage_path == source.root or _kind_of_file(source.storage_path) == "zip":
        return
    files = _first_files(source)
    images = [path.rpartition(".")[0] for path in files if has_image_extension(path)]
    # Beside the images of class folders, a .json file is likelier to hold notes.
    for ending in ("cls",) if has_classes else ("cls", "label", "json", "npy"):
        if len({f"{image}.{ending}" for image in images}.intersection(files)) > len(images) / 2:
            fix = (
                f" If its folders are the classes, list them in {option('classes')}."
                if has_classes
                else ""
            )
            raise DataError(
                f"{source.storage_path}: its images have .{ending} files beside them, whose labels "
                f"would be lost. For a WebDataset, use `tfrk shard webdataset`.{fix}"
            )


def check_has_no_annotations(source: ImageFolder) -> None:
    """Refuses a download of boxes or masks, whose folders would be taken for classes."""
    paths, folders = [], [source.root]
    for folder in folders:
        entries = [
            e for e in islice(source.children(folder), 50) if not is_hidden(base_name(e.path))
        ]
        inner = [entry.path for entry in entries if entry.is_dir]
        roles = [path for path in inner if _ROLES.fullmatch(base_name(path))]
        if len(inner) - len(roles) > max(1, len(roles) * 2):
            return  # They are classes.
        paths += [f"/{source.id_of(entry.path)}{'/' * entry.is_dir}" for entry in entries]
        if len(folders) < _FOLDERS_LOOKED_AT:
            folders += sorted(roles if inner[1:] else inner)
    listing = "\n".join(sorted(paths))
    for command, pattern in _ANNOTATIONS:
        if found := re.search(pattern, listing, re.IGNORECASE | re.MULTILINE):
            raise DataError(
                f"{source.storage_path}: it has annotations, such as {found['path']}, which would "
                f"be lost. Use `tfrk shard {command}`. To go by its folders all the same, give "
                f"{option('labels', '')}."
            )


def _first_files(source: ImageFolder) -> list[str]:
    files = (file.path for file in source.files(ListingTask(path=source.root)))
    return list(islice((p for p in files if not is_hidden(source.id_of(p))), _FILES_LOOKED_AT))


def _kind_of(paths: Iterable[str]) -> str | None:
    paths = list(paths)
    names = set(map(base_name, paths))
    kinds = Counter(filter(None, map(_kind_of_file, paths)))
    if kinds["records"] and TFDS_INFO in names and MANIFEST not in names:
        return "tfds"
    if len(kinds) > 1 and kinds["images"] <= _MAX_ILLUSTRATIONS:
        del kinds["images"]
    return max(kinds, key=kinds.__getitem__, default=None)


def _kind_of_file(path: str) -> str | None:
    name = base_name(path).lower()
    if has_image_extension(name):
        return "images"
    return next((kind for kind, pattern in _NAMES.items() if re.search(pattern, name)), None)
