"""COCO's JSON: boxes, polygons and RLE, and captions."""

import codecs
import json
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import msgspec
from msgspec import Raw, Struct

from pipelines.annotations.mask_classes import BACKGROUND
from pipelines.labels.class_names import clean_class_name
from pipelines.labels.stated_types import stated_columns, typed
from pipelines.source_image import SourceBoxes, SourceMask
from pipelines.sources.annotated.download import BAD_ANNOTATION, Download, pixels_in
from pipelines.sources.annotated.files import split_named, split_of
from pipelines.sources.packed.scratch import Checksum, ScratchWriter
from tfrecord_kit.common.text import plural
from tfrecord_kit.errors import DataError, option
from tfrecord_kit.format.text_file import decode_text
from tfrecord_kit.storage import base_name

Id = int | float | str
_PIECE = 1 << 24
_NULL = Raw(b"null")
_OTHER_TASKS = re.compile(r"(?i)(person_keypoints|stuff|panoptic|image_info)_")


# Structs, and polygons left as text, keep a file in about three times its size.
class _Annotation(Struct, gc=False):
    image_id: Id
    category_id: Id | None = None
    bbox: tuple[float, ...] | None = None
    iscrowd: bool | None = None
    segmentation: Raw = _NULL
    caption: str | None = None


class _Category(Struct):
    id: Id
    name: Id
    supercategory: Id | None = None


class CocoFile(Struct):
    images: list[dict[str, Any]]
    annotations: list[_Annotation] | None = None
    categories: list[_Category] | None = None

    @property
    def has_captions(self) -> bool:
        return any(each.caption is not None for each in self.annotations or ())

    @property
    def has_objects(self) -> bool:
        return bool(self.annotations) and bool(self.categories or not self.has_captions)


def parse_coco(data: bytes, path: str, encoding: str | None = None) -> CocoFile | None:
    """None for JSON of another kind."""
    if encoding or not _is_plain_utf8(data):
        data = decode_text(data, path, encoding).encode()
    if not re.match(rb"\s*\{", data) or not re.search(rb'"(file_name|coco_url)"', data):
        return None
    try:
        return msgspec.json.decode(data, type=CocoFile, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        if b'"images"' not in data:
            return None
        raise DataError(
            f"{path}: it isn't valid COCO JSON ({error}). Mend it, or export it again."
        ) from None


def _is_plain_utf8(data: bytes) -> bool:
    """Decodes in pieces, since a large file's text could take four times its size."""
    pieces = (data[start : start + _PIECE] for start in range(0, len(data), _PIECE))
    try:
        deque(codecs.iterdecode(pieces, "utf-8"), maxlen=0)
    except UnicodeError:
        return False
    return json.detect_encoding(data) == "utf-8"


def import_coco(
    download: Download, *, group_column: str | None = None, columns: Sequence[str] = ()
) -> None:
    files = download.annotations
    ids = files.named(r".*\.json")
    ids = [id for id in ids if not _OTHER_TASKS.match(base_name(id))] or ids
    ids += [id for id in files.named(r"image_info_.*\.json") if id not in ids]
    parsed, checksums = {}, []
    for id, data in files.read(ids):
        if coco := parse_coco(data, files.path_of(id), download.encoding):
            parsed[id] = coco
            checksums.append((id, str(Checksum(data))))
    # Those with a split come first, so that a file such as trainval.json only adds the rest.
    order = sorted(parsed, key=lambda id: (_split_of(id) != "train", not _split_of(id), id))
    with_captions = [id for id in order if parsed[id].has_captions]
    with_objects = [id for id in order if parsed[id].has_objects]
    if not (with_objects or with_captions):
        raise DataError(
            f"{files.root}: it holds no COCO file, which is JSON with images and annotations. "
            f"Give that with {option('annotations')}."
        )
    importer = _Importer(download, group_column, columns)
    for id in with_captions:
        importer.note_captions(id, parsed[id])
    if not with_objects:
        download.options = replace(download.options, task=None)
    else:
        download.name_classes(_classes({files.path_of(id): parsed[id] for id in with_objects}))
    unlabelled = [id for id in order if not parsed[id].annotations]
    with download.outlines(sorted(checksums)) as (path, outlines):
        for id in with_objects or with_captions:
            importer.add_file(id, parsed.pop(id), path, outlines)
    for id in unlabelled:
        importer.add_unlabelled(id, parsed[id])


class _Importer:
    def __init__(self, download: Download, group: str | None, columns: Sequence[str]) -> None:
        self._download, self._group, self._columns = download, group, stated_columns(columns)
        self._captions: dict[str | None, list[str]] = defaultdict(list)
        self._in_splits: set[str] = set()

    def note_captions(self, source: str, coco: CocoFile) -> None:
        self._download.reasons[source] = "annotation"
        by_image = _by_image(each for each in coco.annotations or () if each.caption)
        for entry in coco.images:
            found = by_image.get(_plain(entry.get("id")), ())
            captions = [str(each.caption).strip() for each in found]
            self._captions[self._find(entry, source)] += captions

    def add_file(
        self, source: str, coco: CocoFile, path: str, outlines: ScratchWriter | None
    ) -> None:
        download, split = self._download, _split_of(source)
        where = download.annotations.path_of(source)
        names = {_plain(c.id): clean_class_name(str(c.name), where) for c in coco.categories or ()}
        by_image = _by_image(coco.annotations or ())
        self._check_images(coco.images, where)
        repeats, has_objects = 0, coco.has_objects
        for entry in coco.images:
            id, found = self._find(entry, source), by_image.pop(_plain(entry.get("id")), [])
            if not split and id in self._in_splits:
                repeats += 1
                continue
            described = self._described(entry, id, split)
            objects = [each for each in found if each.caption is None or each.bbox]
            try:
                if has_objects:
                    classes = [_name_of(each, names, where) for each in objects]
                    described["label"] = _label(entry, objects, classes, path, outlines)
            except ValueError as cause:
                described["rejected"] = BAD_ANNOTATION, f"In {source}, {cause}."
            download.add(id, _file_name(entry), source, **described)
            if split and id:
                self._in_splits.add(id)
        if repeats:
            download.warnings.append(
                f"Passed over {plural(repeats, 'image')} in {source}, which a split's file has too."
            )
        if orphans := sum(map(len, by_image.values())):
            download.warnings.append(
                f"Left out {plural(orphans, 'annotation')} of {source}, whose image_id, such as "
                f"{next(iter(by_image))!r}, is no image's."
            )

    def add_unlabelled(self, source: str, coco: CocoFile) -> None:
        """A file with no annotation at all withholds them, as a contest's test file does.

        Such files overlap, and their images are often a download of their own.
        """
        download, split = self._download, _split_of(source)
        download.reasons[source] = "annotation"
        if coco.annotations is None and not split:  # COCO's unlabeled2017 is no part of train.
            return
        ids = [self._find(entry, source) for entry in coco.images]
        for id, entry in zip(ids, coco.images, strict=True):
            if id and id not in download.added:
                download.add(id, _file_name(entry), source, **self._described(entry, id, split))
        if absent := ids.count(None):
            count = plural(absent, "unlabelled image")
            download.warnings.append(f"{source} lists {count} that the source lacks.")

    def _described(
        self, entry: dict[str, Any], id: str | None, split: str | None
    ) -> dict[str, Any]:
        columns = {name: typed(entry.get(name), column) for name, column in self._columns.items()}
        if self._captions:
            columns["caption"] = self._captions.get(id) or None
        return {"columns": columns, "split": split, "group": entry.get(self._group or "")}

    def _check_images(self, images: list[dict[str, Any]], where: str) -> None:
        if len({_plain(entry.get("id")) for entry in images}) < len(images):
            raise DataError(f"{where}: several images have one id. Give each an id of its own.")
        for key in filter(None, (self._group, *self._columns)):
            if images and not any(key in entry for entry in images):
                known = ", ".join(images[0])
                raise DataError(f"{where}: its images have no field {key!r}. They have {known}.")

    def _find(self, entry: dict[str, Any], source: str) -> str | None:
        return self._download.images.find(_file_name(entry), source, _split_of(source))


def _label(
    entry: dict[str, Any],
    objects: list[_Annotation],
    classes: list[str],
    path: str,
    outlines: ScratchWriter | None,
) -> SourceBoxes | SourceMask:
    height, width = (int(pixels_in(str(entry.get(key) or 0), key)) for key in ("height", "width"))
    size = height, width
    if outlines is None:
        corners = [_corners(each) for each in objects]
        return SourceBoxes.of(corners, classes, [bool(each.iscrowd) for each in objects], size=size)
    if any(bytes(each.segmentation) in (b"null", b"[]") for each in objects):
        raise ValueError("an object has no polygon or RLE, so its mask can't be painted")
    data = msgspec.json.encode([size, classes, [each.segmentation for each in objects]])
    offset = outlines.position
    outlines.add(data)
    return SourceMask(
        path,
        len(data),
        str(Checksum(data)),
        offset,
        (BACKGROUND, *sorted({*classes} - {BACKGROUND})),
    )


def _corners(annotation: _Annotation) -> Sequence[float]:
    if annotation.bbox and len(annotation.bbox) == 4:
        x, y, width, height = annotation.bbox
        return x, y, x + width, y + height
    try:
        polygons = msgspec.json.decode(annotation.segmentation, type=list[list[float]])
        xs, ys = ([n for polygon in polygons for n in polygon[axis::2]] for axis in (0, 1))
        return min(xs), min(ys), max(xs), max(ys)
    except ValueError:
        raise ValueError("an object has neither a bbox of four numbers nor a polygon") from None


def _name_of(annotation: _Annotation, names: dict[Any, str], where: str) -> str:
    if (name := names.get(_plain(annotation.category_id))) is None:
        known = ", ".join(map(str, list(names)[:10])) or "none"
        raise DataError(
            f"{where}: the image {annotation.image_id} has the category_id "
            f"{annotation.category_id}, and the categories' ids are {known}"
            f"{', ...' if len(names) > 10 else ''}. Add that category, or mend the ids: they may "
            "all be off by one."
        )
    return name


def _classes(files: dict[str, CocoFile]) -> dict[Any, str]:
    """Classes go by name, since each file may number them in its own way."""
    names: dict[Any, str] = {}
    for path, coco in files.items():
        categories = coco.categories or []
        used = {_plain(id) for id in {each.category_id for each in coco.annotations or ()}}
        parents = {category.supercategory for category in categories}
        known = set(names.values())
        for category in sorted(categories, key=lambda c: (len(str(c.id)), str(c.id))):
            id, name = _plain(category.id), clean_class_name(str(category.name), path)
            is_roboflows_parent = id == 0 and id not in used and category.name in parents
            is_own_parent = category.supercategory == category.name
            if name not in known and (is_own_parent or not is_roboflows_parent):
                names[name if id in names else id] = name
    return names


def _by_image(annotations: Iterable[_Annotation]) -> dict[Any, list[_Annotation]]:
    found = defaultdict(list)
    for annotation in annotations:
        found[_plain(annotation.image_id)].append(annotation)
    return found


def _plain(id: Any) -> Any:
    """One spelling for 7 and "7"."""
    if isinstance(id, str):
        return int(id) if id.isdecimal() and len(id) < 100 else id
    return id if isinstance(id, int | float) else str(id)


def _file_name(entry: dict[str, Any]) -> str:
    return str(entry.get("file_name") or entry.get("coco_url") or entry.get("id"))


def _split_of(id: str) -> str | None:
    return split_named(base_name(id)) or split_of(id)
