"""MNIST, and any dataset in its four IDX files, as a source for `WriteImageShards`."""

import hashlib
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pipelines.labels.kinds import LABEL_KINDS
from pipelines.options import ShardOptions
from pipelines.source_image import Loader, SourceImage
from pipelines.sources.idx import MAX_IDX_BYTES, parse_idx
from pipelines.sources.opened import OpenedSource
from pipelines.sources.other_commands import advice_for
from tfrecord_kit.errors import DataError, OptionError, StorageError, option
from tfrecord_kit.storage import absolute, base_name, join, storage_for

MIRROR = "https://storage.googleapis.com/cvdf-datasets/mnist"
# SHA-256 of the pixels and the labels themselves, which no mirror's compression changes.
_CHECKSUMS = {
    "train-images": "741c988805d008ac6e4c904b69001ba184c24b2c540a4ef403f4c71b676cf757",
    "train-labels": "1feba77c54802fa5339a11837ea4b2866434b83314ec45192930f1df69120c13",
    "t10k-images": "6d87418db22cc8025d05968bec9bd5c3932904b23485740db143a061a2c9d161",
    "t10k-labels": "ddeff807876a9661a1110d45c266c86239a3a1b7d37da0c3716a7a683c852ff5",
}
_FILE_PREFIXES = {"train": "train", "test": "t10k"}


@dataclass(frozen=True)
class _IdxFile:
    """Workers get this reference, and each process fetches the array once."""

    location: str
    dimensions: int
    checksum: str

    def array(self) -> NDArray[np.uint8]:
        with _LOCK:
            if self not in _ARRAYS and _load(self.location, self.dimensions) != self:
                raise DataError(
                    f"{self.location}: the file changed while the job ran. Run the command again "
                    f"with {option('overwrite', True)}."
                )
            return _ARRAYS[self]


_ARRAYS: dict[_IdxFile, NDArray[np.uint8]] = {}
_LOCK = threading.Lock()


@dataclass(frozen=True)
class _Digits:
    images: dict[str, _IdxFile]  # By split, as `labels` is.
    labels: dict[str, _IdxFile]
    classes: Sequence[str]

    def list_split(self, split: str) -> Iterator[SourceImage]:
        file = self.images[split]
        size, version = file.array()[0].size, file.checksum[:16]
        for number, label in enumerate(self.labels[split].array().tolist()):
            yield SourceImage(
                id=f"{split}/{number:05d}",
                path=split,
                label=self.classes[label],
                split=split,
                size=size,
                version=version,
                offset=number,
            )

    def load(self, image: SourceImage) -> NDArray[np.uint8]:
        return self.images[image.path].array()[image.offset, :, :, None]


@contextmanager
def open_mnist(
    source: str | os.PathLike[str] | None, options: ShardOptions
) -> Iterator[OpenedSource]:
    """The arrays stay in memory until the block ends."""
    folder = absolute(MIRROR if source is None else source)
    try:
        digits = _open_digits(folder, options.classes, verify=source is None)
        encoding = options.encoding or ("jpeg" if options.quality else "raw")
        name = options.name or "mnist"
        classes = None if LABEL_KINDS[options.task].is_numeric else digits.classes
        # The checksums, which are the images' versions, don't cover the header.
        sizes = [file.array().shape[1:] for file in digits.images.values()]
        yield OpenedSource(
            parts=list(digits.images),
            list_part=digits.list_split,
            loader=Loader(load=digits.load, channels=1, version=str(sizes)),
            options=replace(options, name=name, classes=classes, encoding=encoding),
            reads=[] if _is_url(folder) else [folder],
        )
    finally:
        with _LOCK:
            _ARRAYS.clear()


def _open_digits(folder: str, classes: Sequence[str] | None, *, verify: bool) -> _Digits:
    images, labels = {}, {}
    for split, prefix in _FILE_PREFIXES.items():
        images[split] = _find(folder, f"{prefix}-images", dimensions=3, verify=verify)
        labels[split] = _find(folder, f"{prefix}-labels", dimensions=1, verify=verify)
        num_images, num_labels = len(images[split].array()), len(labels[split].array())
        if num_images != num_labels:
            raise DataError(
                f"{labels[split].location}: it has {num_labels:,} labels for the {num_images:,} "
                f"images of {base_name(images[split].location)}. Take both from one dataset."
            )
    num_classes = 1 + max(int(file.array().max()) for file in labels.values())
    if classes is not None and len(classes) < num_classes:
        raise OptionError(
            f"{option('classes')} gives {len(classes)} names, and the labels in {folder} run from "
            f"0 to {num_classes - 1}. List a name for each."
        )
    return _Digits(images, labels, classes or tuple(map(str, range(num_classes))))


def _find(folder: str, stem: str, *, dimensions: int, verify: bool) -> _IdxFile:
    names = [f"{stem}{joint}idx{dimensions}-ubyte{end}" for end in (".gz", "") for joint in "-."]
    for name in names:
        try:
            file = _load(join(folder, name), dimensions)
        except FileNotFoundError:
            continue
        except StorageError as error:
            if not verify:
                raise
            raise StorageError(
                f"{error} Or fetch the files another way and give their folder as "
                f"{option('source')}."
            ) from error
        if verify and file.checksum != _CHECKSUMS[stem]:
            raise DataError(
                f"{file.location}: the download doesn't have MNIST's checksum. Try again, or "
                f"fetch the files another way and give their folder as {option('source')}."
            )
        return file
    advice = "" if _is_url(folder) else advice_for(folder, otherwise="", tried="mnist")
    raise DataError(
        f"{folder}: there is no {names[2]} or {names[3]}, gzipped or not. "
        + (advice or f"Give as {option('source')} the folder that holds the four IDX files.")
    )


def _is_url(folder: str) -> bool:
    return not storage_for(folder).can_list


def _load(location: str, dimensions: int) -> _IdxFile:
    array = parse_idx(_read(location), location, dimensions=dimensions)
    file = _IdxFile(location, dimensions, hashlib.sha256(array.data).hexdigest())
    _ARRAYS[file] = array
    return file


def _read(location: str) -> bytes:
    storage = storage_for(location)
    entry = storage.stat(location)
    if entry is None or entry.is_dir:  # Kaggle's copy has folders of the same names too.
        raise FileNotFoundError(location)
    if entry.size > MAX_IDX_BYTES:
        raise DataError(
            f"{location}: the file is over the limit of 1 GB. Check {option('source')}."
        )
    return storage.read(location)
