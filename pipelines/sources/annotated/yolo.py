"""YOLO: a text file for each image, with a class and a box or a polygon on each line."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import yaml

from pipelines.labels.class_names import clean_class_name
from pipelines.source_image import SourceBoxes
from pipelines.sources.annotated.download import BAD_ANNOTATION, Download, without_ending
from pipelines.sources.annotated.files import split_of
from tfrecord_kit.errors import DataError, option
from tfrecord_kit.format.split_names import usual_split
from tfrecord_kit.format.text_file import class_name

_NAME_LISTS = r"(classes|labels)\.txt|.*\.names|_darknet\.labels"
_FIRST_NUMBER = re.compile(r"^[ \t]*(\d{1,9})\b", re.MULTILINE | re.ASCII)
_LABELS_FOLDER = re.compile(r"^(.*/)?labels/", re.IGNORECASE)


def parse_yolo(text: str, names: Mapping[int, str], *, has_keypoints: bool = False) -> SourceBoxes:
    """Raises ValueError, or LookupError with a class number that has no name."""
    corners, classes = [], []
    for number, line in enumerate(text.splitlines(), start=1):
        if not (words := line.replace(", ", " ").split()) or words[0].startswith("#"):
            continue
        words = words if words[1:] else words[0].split(",")
        try:
            label, *values = (float(word.replace(",", ".")) for word in words)
        except ValueError:
            values = []
        if len(values) < 4 or not label.is_integer() or label < 0:
            raise ValueError(f"line {number} isn't a class number and then at least four numbers")
        if len(values) < 6 or has_keypoints:  # A fifth is a confidence or a track.
            x, y, width, height = values[:4]
            corners.append((x - width / 2, y - height / 2, x + width / 2, y + height / 2))
        else:
            xs, ys = values[:-1:2], values[1::2]
            corners.append((min(xs), min(ys), max(xs), max(ys)))
        classes.append(names[int(label)] if names else str(int(label)))
    return SourceBoxes.of(corners, classes, are_shares=True)


def import_yolo(download: Download) -> None:
    files, config = download.annotations, _config(download)
    images = {}
    for id in files.named(r"(?!(classes|labels)\.txt).*\.txt"):
        name = _LABELS_FOLDER.sub(r"\1images/", without_ending(id))
        image = download.images.find(name, id)
        if image and split_of(id) not in (None, split_of(image) or split_of(id)):
            image = None  # Only its namesake in another split.
        if image or _LABELS_FOLDER.match(id):
            images[id] = image, name
    if not images:
        raise DataError(
            f"{files.root}: it holds no .txt files that are named like its images, as YOLO's "
            f"labels are. Give their folder with {option('annotations')}."
        )
    texts = dict(sorted(files.texts(images, download.encoding)))
    names = _names(download, config, texts.values())
    download.name_classes(names)
    for id, text in texts.items():
        try:
            objects = parse_yolo(text, names, has_keypoints="kpt_shape" in config)
            download.add(*images[id], id, label=objects)
        except ValueError as cause:
            download.add(*images[id], id, rejected=(BAD_ANNOTATION, f"In {id}, {cause}."))
        except LookupError as error:
            raise DataError(
                f"{files.path_of(id)}: it has the class {error}, and the names go from "
                f"{min(names)} to {max(names)}. Name every class with {option('classes')}. If the "
                "files count from 1, put a name for 0 first."
            ) from None
    # An image with no file is background, but a folder with none at all is unlabelled.
    labelled = {posixpath.dirname(id) for id in download.added}
    for id in download.images.images:
        if id not in download.added and posixpath.dirname(id) in labelled:
            download.add(id, id, id, label=SourceBoxes.of([], []))
    _take_splits(download, config)
    download.take_listed_splits()


def _config(download: Download) -> dict[str, Any]:
    """The YAML file's keys, and its own `file`."""
    found, files = {}, download.source
    for id, text in files.texts(files.named(r".*\.ya?ml"), download.encoding):
        if re.search(r"\bnames\b", text):
            try:  # As text, or the classes `no` and `on` would be truth values.
                config = yaml.load(text, yaml.BaseLoader)
            except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
                cause = " ".join(str(error).split())
                raise DataError(f"{files.path_of(id)}: it isn't YAML ({cause}). Mend it.") from None
            if isinstance(config, dict) and isinstance(config.get("names"), list | dict):
                _check_names(config["names"], files.path_of(id))
                found[id] = config | {"file": files.path_of(id)}
                download.reasons[id] = "annotation"
    _check_agree(download, {id: config["names"] for id, config in found.items()})
    return found[min(found)] if found else {}


def _check_names(names: list[Any] | dict[str, Any], path: str) -> None:
    """Nested lists are no names, and YAML's aliases can make one too long to print."""
    for number, name in names.items() if isinstance(names, dict) else enumerate(names):
        if not (isinstance(name, str) and re.fullmatch(r"\d{1,9}", str(number))):
            raise DataError(f"{path}: `names` must go from numbers to names. Mend it.")


def _names(download: Download, config: dict[str, Any], labels: Iterable[str]) -> dict[int, str]:
    own, files, given = config.get("names"), download.source, download.options.classes
    path = config.get("file", "")
    if own is None:
        texts = files.texts(files.named(_NAME_LISTS), download.encoding)
        lists = {id: list(map(class_name, text.splitlines())) for id, text in texts}
        _check_agree(download, {id: list(filter(None, lines)) for id, lines in lists.items()})
        download.reasons |= dict.fromkeys(lists, "annotation")
        path, lines = (files.path_of(min(lists)), lists[min(lists)]) if lists else ("", [])
        own = _numbered(lines, path, () if given else labels)
    pairs = own.items() if isinstance(own, dict) else enumerate(own)
    names = dict(sorted((int(number), clean_class_name(name, path)) for number, name in pairs))
    # A list of the same names only orders them. Any other names the numbers.
    is_order = given is not None and len(given) == len(names) and {*given} == {*names.values()}
    return dict(enumerate(given)) if given and not is_order else names


def _numbered(lines: list[str], path: str, labels: Iterable[str]) -> dict[int, str]:
    """Some tools give a blank line a number, and others don't. The labels show which it was."""
    by_line = {number: name for number, name in enumerate(lines) if name}
    closed_up = dict(enumerate(by_line.values()))
    if by_line == closed_up:
        return by_line
    used = {int(number) for text in labels for number in _FIRST_NUMBER.findall(text)}
    fitting = [names for names in (closed_up, by_line) if used <= names.keys()]
    if not fitting or any(fitting[0][number] != fitting[-1][number] for number in used):
        raise DataError(
            f"{path}: line {lines.index('') + 1} is blank, and the labels don't show whether it "
            "counts as a class. Delete the line, or put a name on it."
        )
    return fitting[0]


def _check_agree(download: Download, names: dict[str, Any]) -> None:
    first = min(names, default="")
    other = next((id for id in sorted(names) if names[id] != names[first]), None)
    if other and not download.options.classes:
        raise DataError(
            f"{download.source.root}: {first} and {other} name different classes. Remove one, or "
            f"give {option('classes')}."
        )


def _take_splits(download: Download, config: dict[str, Any]) -> None:
    """For folders that aren't named for a split. The paths' beginnings are often wrong."""
    splits: dict[str, str] = {}
    for key in ("train", "val", "test"):
        paths = config.get(key) or []
        for path in paths if isinstance(paths, list) else [paths]:
            if isinstance(path, str):
                folder = f"/{path}".replace("\\", "/").rstrip("/")
                splits.setdefault(folder, usual_split(key) or key)
    for id, image in download.added.items():
        folder = f"/{posixpath.dirname(id)}"
        fitting = (
            s for path, s in splits.items() if path.endswith(folder) or folder.endswith(path)
        )
        if not image.split and (split := next(fitting, None)):
            download.added[id] = replace(image, split=split)
