"""Reads the lists that say which files form each split: timm's, and a Hugging Face card's."""

import json
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice

import yaml

from pipelines.sources.packed.numbering import expand_range, missing_error
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.split_names import storable_split
from tfrecord_kit.storage import join, storage_for

_TIMM_NAMES = ("_info.json", "info.json", "_info.yaml", "info.yaml")
_MAX_BYTES = 16_000_000
_MAX_FILES = 1_000_000
_FRONT_MATTER = re.compile(rb"(?:\xef\xbb\xbf)?\s*---\r?\n(.*?)\n---", re.DOTALL)
_MALFORMED = (
    ValueError,
    OverflowError,
    TypeError,
    LookupError,
    AttributeError,
    RecursionError,
    yaml.YAMLError,
)


def listed_splits(root: str, paths: list[str], *, is_whole: bool) -> dict[str, str]:
    """The split of each of `paths` that a list in `root` names."""
    for name in (*_TIMM_NAMES, "README.md"):
        file = join(root, name)
        entry = storage_for(file).stat(file)
        if entry is None or entry.is_dir or entry.is_broken_link:
            continue
        data = storage_for(file).read(file, length=_MAX_BYTES)
        try:
            if name in _TIMM_NAMES:
                pairs = list(islice(_timm_pairs(data, name, root), _MAX_FILES))
            else:
                pairs = list(_card_pairs(data, root, paths))
        except _MALFORMED as error:
            if name.startswith("_"):  # The other names may be anyone's.
                raise DataError(
                    f"{file}: it should list the files of each split, but can't be read "
                    f"({error!r:.200}). Download it again, or remove it."
                ) from None
            continue
        if splits := _one_split_each(file, pairs, paths):
            if is_whole and name in _TIMM_NAMES:
                _check_agree(file, [path for path, _ in pairs], paths)
            return splits
    return {}


def _timm_pairs(data: bytes, name: str, root: str) -> Iterator[tuple[str, str]]:
    info = json.loads(data) if name.endswith(".json") else yaml.load(data, yaml.BaseLoader)
    for key, described in info.get("splits", {}).items():
        split, names = _split_called(key), described["filenames"]
        for each in [names] if isinstance(names, str) else names:
            yield from ((join(root, file), split) for file in expand_range(each) or [each])


def _card_pairs(data: bytes, root: str, paths: list[str]) -> Iterator[tuple[str, str]]:
    card = _FRONT_MATTER.match(data)
    for config in yaml.load(card[1], yaml.BaseLoader).get("configs", ()) if card else ():
        listed = config.get("data_files", ())
        for each in (each for each in listed if isinstance(each, dict)):
            patterns = [each["path"]] if isinstance(each["path"], str) else each["path"]
            for path in paths:
                if any(fnmatchcase(path[len(root) :].lstrip("/"), p) for p in patterns):
                    yield path, _split_called(each["split"])


def _split_called(name: object) -> str:
    if not (name and isinstance(name, str)):
        raise ValueError("a split has no name")
    return storable_split(name)


def _one_split_each(file: str, pairs: list[tuple[str, str]], paths: list[str]) -> dict[str, str]:
    splits: dict[str, str] = {}
    present = set(paths)
    for path, split in pairs:
        if path in present and splits.setdefault(path, split) != split:
            raise DataError(
                f"{file}: it puts {path} in both {splits[path]} and {split}. Leave it in one."
            )
    return splits


def _check_agree(file: str, listed: list[str], paths: list[str]) -> None:
    if missing := sorted({*listed} - {*paths}):
        raise missing_error(missing, f"By {file}")
    if unlisted := sorted({*paths} - {*listed}):
        raise DataError(
            f"{unlisted[0]}: {file} puts it in no split. List it there, or move it away."
        )
