"""Finds the split of each file from its path. A file that may be held out is never in `train`."""

import re
from collections import Counter
from collections.abc import Iterator

from tfrecord_kit.errors import DataError
from tfrecord_kit.format.split_names import declared_split, joined_split, split_in, usual_split
from tfrecord_kit.storage import base_name

_TFDS_SHARD = re.compile(r"\w+-([\w-]+)\.tfrecord-\d+-of-\d+(-[0-9a-f]{8})?")
_SEAM = re.compile(r"(?<=[a-z])(?=[A-Z]|data|set|split|images|imgs)")  # myTestSet, valdata
_ENDING = re.compile(
    r"(?<![a-zA-Z])(?!eval)([a-zA-Z][a-z]*?)(train(?:ing)?|test|val(?:id(?:ation)?)?)(?![a-z])"
)


def splits_of(
    paths: list[str], root: str, *, by_tfds: bool
) -> tuple[dict[str, str], tuple[str, ...]]:
    """Each file's split, and a warning if some got one that is named after them."""
    names = _with_endings_apart({path: path[len(root) :].lstrip("/") for path in paths})
    stated = {path: _stated_split(base_name(path), by_tfds=by_tfds) for path in paths}
    named = {path: stated[path] or _named_split(name) for path, name in names.items()}
    hinted = {path: named[path] or joined_split(name) for path, name in names.items()}
    if len({*hinted.values()} - {None}) > 1:
        named = hinted
    training = [names[path] for path in paths if named[path] == "train"]
    has_plain_train = not all(map(_held_out_in, training))
    # The folders in which a file or a folder is named as the training set.
    marked = {folder for name in training for folder, child in _steps(name) if _is_train(child)}
    splits: dict[str, str] = {}
    doubts: list[str] = []
    for path, name in names.items():
        split = named[path] or _default_split(name, root)
        if split == "train" and has_plain_train and not stated[path] and _held_out_in(name):
            split = f"{_held_out_in(name)}_train"  # val_of_train, beside train
        elif not split and (beside := [c for folder, c in _steps(name) if folder in marked]):
            split = "_".join(re.findall(r"[^\W\d_]+", re.split(r"\.|-\d", beside[-1])[0])).lower()
            split = split or "other"
            doubts.append(
                f"{path}: others beside it are named as the training set and it isn't, so it is "
                f"in the split {split!r}. To train on it too, name both splits, or put `train` in "
                "its name."
            )
        elif not split and hinted[path] not in (None, "train") and None in hinted.values():
            raise DataError(
                f"{path}: its name may or may not say that it is in the split {hinted[path]!r}. "
                f"Put the files into folders named {hinted[path]} and train, or all into "
                "one named train."
            )
        splits[path] = split or "train"
    return splits, tuple(doubts[:1])


def _with_endings_apart(names: dict[str, str]) -> dict[str, str]:
    """Makes `mnisttest` two words if a name such as `mnisttrain` or `mnist` shows that it is."""
    endings = {match.groups() for name in names.values() for match in _ENDING.finditer(name)}
    words = {word for name in names.values() for word in re.findall("[a-zA-Z]+", name)}
    stems = Counter(stem for stem, _ in endings)
    has_train = any(ending.startswith("train") for _, ending in endings) and len(endings) > 1

    def apart(match: re.Match[str]) -> str:
        is_split = has_train or match[1] in words or stems[match[1]] > 1
        return "_".join(match.groups()) if is_split else match[0]

    return {path: _ENDING.sub(apart, name) for path, name in names.items()}


def _stated_split(name: str, *, by_tfds: bool) -> str | None:
    """The split in the name of a shard of ours, or of TFDS's."""
    templated = _TFDS_SHARD.fullmatch(name)
    if templated and (by_tfds or templated[2]):
        return usual_split(templated[1]) or templated[1]
    return None


def _named_split(name: str) -> str | None:
    """The split that a word in the file's name gives, or one in its folders'."""
    folders, _, file = name.rpartition("/")
    from_name, from_folder = _split_in(file), declared_split(folders.rpartition("/")[2])
    if from_name and from_folder and from_name != from_folder:
        return f"{from_folder}_{from_name}"  # Either guess could mix validation into training.
    return from_name or _split_in(folders)


def _default_split(name: str, root: str) -> str | None:
    folds = re.findall(r"fold\d+", name.lower())
    templated = _TFDS_SHARD.fullmatch(name.rpartition("/")[2])
    guesses = (*folds[-1:], declared_split(base_name(root)), templated and templated[1])
    return next(filter(None, guesses), None)


def _split_in(text: str) -> str | None:
    return split_in(_SEAM.sub(" ", text))


def _is_train(child: str) -> bool:
    return (_split_in(child) or joined_split(child)) == "train"


def _held_out_in(name: str) -> str | None:
    return _split_in(re.sub("(?i)train", " ", name))


def _steps(name: str) -> Iterator[tuple[str, str]]:
    """Each folder on the way to a file, with the next name on that way."""
    parts = name.split("/")
    return (("/".join(parts[:depth]), child) for depth, child in enumerate(parts))
