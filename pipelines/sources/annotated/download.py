"""What an importer works on: a download's images and annotation files, and what it has paired."""

import math
import pickle
import posixpath
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter
from typing import Any

from pipelines.annotations.mask_classes import BACKGROUND
from pipelines.labels.kinds import LABEL_KINDS
from pipelines.options import ShardOptions
from pipelines.source_image import MISSING, SourceBoxes, SourceImage, photo_of
from pipelines.sources.annotated.files import Files, split_named, split_of
from pipelines.sources.opened import OpenedSource
from pipelines.sources.packed.scratch import Scratch, ScratchWriter
from tfrecord_kit.common.text import plural
from tfrecord_kit.common.threads import batched
from tfrecord_kit.errors import DataError, option
from tfrecord_kit.format.split_names import other_words, split_rank
from tfrecord_kit.images import has_image_extension
from tfrecord_kit.storage import base_name

BAD_ANNOTATION = "bad_annotation"
_IMAGES_PER_PART = 500
_FIELDS = [each.name for each in fields(SourceImage)]
_fields_of = attrgetter(*_FIELDS)  # Tuples pickle several times as fast.
_COPY = "copy_of_held_out"
_MAX_COPIES, _MAX_SHARE_OF_COPIES = 10, 0.2
_LEFT_OUT = {
    _COPY: "that Roboflow named as copies of a photo in a held-out split",
    "not_annotated": "that no annotation is for",
    "in_no_split": "that no split's list names",
}


@dataclass(kw_only=True)
class Download:
    """An importer calls `add` for each annotated image. All other files are counted as ignored."""

    source: Files  # All of SRC, which has the lists of classes and splits.
    whole: Files  # All that lies with the images.
    images: Files
    annotations: Files
    are_chosen: bool  # The user has said which files the annotations are.
    options: ShardOptions
    scratch: Scratch
    encoding: str | None
    warnings: list[str] = field(default_factory=list)
    added: dict[str, SourceImage] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)  # For ignoring files, by their ids.

    @property
    def has_masks(self) -> bool:
        return LABEL_KINDS[self.options.task].has_masks

    @contextmanager
    def outlines(self, versions: object) -> Iterator[tuple[str, ScratchWriter | None]]:
        """A scratch file and its writer, which keep polygons out of Beam's shuffles."""
        if not self.has_masks:
            yield "", None
            return
        file = self.scratch.file_for((versions, list(self.images.by_id)), num_bytes=0)
        with self.scratch.reserved(), file.writer() as writer:
            yield file.path, writer

    def add(self, id: str | None, name: str, source: str, **described: Any) -> None:
        """`id` is the image that the file `source` calls `name`, or None if there is none."""
        self.reasons[source] = "annotation"
        if id is None:
            cause = MISSING[0], f"{source} has annotations for it, but there is no such image."
            id = posixpath.join(posixpath.dirname(source), base_name(name) or "(no name)")
            image = SourceImage(id=id, path=self.annotations.path_of(source))
            described["rejected"] = cause
        else:
            image = self.images.by_id[id]
            described["rejected"] = image.rejected or described.get("rejected")
        if id in self.added and not self.added[id].rejected:
            raise DataError(
                f"{self.annotations.path_of(source)}: it has annotations for {id}, which has some "
                f"already. Choose one file or folder with {option('annotations')}."
            )
        described["split"] = described.get("split") or split_of(id) or split_of(source)
        self.added[id] = replace(image, **described)

    def name_classes(self, names_by_id: dict[Any, str]) -> None:
        """Takes the source's classes, in its order unless the user has given one."""
        classes = self.options.classes or tuple(dict.fromkeys(names_by_id.values()))
        if self.has_masks and BACKGROUND not in classes:
            classes = BACKGROUND, *classes
        self.options = replace(self.options, classes=classes or None, source_ids=names_by_id)

    def take_listed_splits(self, folder: str | None = None) -> None:
        """Goes by lists such as train.txt, if there are any. In ImageSets, only by `folder`'s."""
        lists = {}
        for id in self.source.named(r"(train|val|test).*\.txt"):
            name, parts = base_name(id)[:-4], id.lower().split("/")
            is_plain = name.lower() == "trainval" or (split_named(name) and not other_words(name))
            is_ours = parts[-3:-2] != ["imagesets"] or parts[-2] == folder
            if is_plain and is_ours and id not in self.reasons:
                lists[id] = split_named(name)
        listed = self._read_lists(lists)
        for id, image in list(self.added.items()) if listed else ():
            if id in listed:
                self.added[id] = replace(image, split=listed[id])
            elif not (image.split or image.rejected):
                del self.added[id]
                self.reasons[id] = "in_no_split"

    def _read_lists(self, lists: dict[str, str | None]) -> dict[str, str]:
        """Each image's split. A list with none is trainval, and gives train whatever is left."""
        listed: dict[str, str] = {}
        images = self.images.only(id for id in self.added if id in self.images.by_id)
        texts = self.source.texts(lists, self.encoding)
        for id, text in sorted(texts, key=lambda item: (lists[item[0]] is None, item[0])):
            split, self.reasons[id] = lists[id], "annotation"
            lost = []
            for line in filter(None, map(str.strip, text.splitlines())):
                image = images.find(line, id, split) or images.find(line.split()[0], id, split)
                if image is None:
                    lost.append(line)
                elif listed.setdefault(image, split or "train") != split and split:
                    raise DataError(
                        f"{self.source.path_of(id)}: it lists {image}, which is in {listed[image]} "
                        "too. That inflates the scores, so take it out of one list."
                    )
            if lost:
                self.warnings.append(
                    f"{id} lists {plural(len(lost), 'image')} that the source lacks, or has no "
                    f"annotations for, such as {lost[0]:.100}."
                )
        return listed

    def opened(self, name: str) -> OpenedSource:
        if not any(id in self.images.by_id for id in self.added):
            example = f", such as {min(self.added)}" if self.added else ""
            raise DataError(
                f"{self.images.root}: it holds none of the annotated images{example}. Give their "
                f"folder with {option('images')}."
            )
        self._drop_withheld_labels()
        self._keep_copies_together()
        listed = [*self.added.values(), *self._ignored()]
        listed[0] = replace(listed[0], warnings=(*listed[0].warnings, *self.warnings))
        parts = batched(listed, _IMAGES_PER_PART)
        return OpenedSource(
            parts=[zlib.compress(pickle.dumps([*map(_fields_of, part)]), 1) for part in parts],
            list_part=_unpacked,
            loader=self.images.loader,
            options=replace(self.options, name=self.options.name or name),
            reads=[self.images.root],
        )

    def _drop_withheld_labels(self) -> None:
        """A held-out split with no box at all is unlabelled, and not a set of backgrounds."""
        counts: Counter[str | None] = Counter()
        for image in self.added.values():
            if isinstance(image.label, SourceBoxes):
                counts[image.split] += len(image.label.names)
        withheld = {split for split, n in counts.items() if not n and split_rank(split or "")}
        for id, image in self.added.items():
            if image.split in withheld:
                self.added[id] = replace(image, label=None)

    def _keep_copies_together(self) -> None:
        """Of a photo's copies in the source's own splits, only the held-out ones stay."""
        options, photos = self.options, defaultdict(list)
        for id, image in self.added.items():
            if (photo := photo_of(id)) and not image.rejected:
                photos[photo].append(image)
        drawn = ("train", "validation") if options.folds or options.val_fraction else ()
        leaks = {}
        for copies in photos.values():
            splits = [image.split or "train" for image in copies]
            keeper = max(sorted(splits), key=split_rank)
            for image, split in zip(copies, splits, strict=True):
                if split != keeper and not (split in drawn and keeper in drawn):
                    leaks[image.id] = copies[splits.index(keeper)].id
        if options.keep_duplicates:
            return
        # Different photos may share a name too, as the frames of several videos do.
        if len(leaks) > max(_MAX_COPIES, _MAX_SHARE_OF_COPIES * len(self.added)):
            raise DataError(
                f"{self.images.root}: {len(leaks):,} of its {len(self.added):,} images are named "
                f"as Roboflow's copies of a photo in another split, such as {min(leaks)} and "
                f"{leaks[min(leaks)]}. Copies would inflate the scores, so export it again with "
                "each photo in one split. If those are different photos, give "
                f"{option('keep_duplicates', True)}."
            )
        for id in leaks:
            del self.added[id]
            self.reasons[id] = _COPY

    def _ignored(self) -> Iterator[SourceImage]:
        left_out = defaultdict(list)
        for id, file in self.whole.by_id.items():
            if id not in self.added:
                unused = "not_annotated" if id in self.images.by_id else "not_chosen"
                reason = self.reasons.get(id) or file.ignored or unused
                left_out[reason].append(id)
                yield SourceImage(id=id, path=file.path, ignored=reason, warnings=file.warnings)
        for reason, words in _LEFT_OUT.items():
            if ids := left_out[reason]:
                self.warnings.append(
                    f"Ignored {plural(len(ids), 'image')} {words}, such as {ids[0]}."
                )


def _unpacked(part: bytes) -> Iterable[SourceImage]:
    rows = pickle.loads(zlib.decompress(part))
    return [SourceImage(**dict(zip(_FIELDS, row, strict=True))) for row in rows]


def pixels_in(text: str, name: str) -> float:
    """A side or a coordinate, which the file calls `name`. Raises ValueError."""
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if abs(number) < 2**31:
        return number
    raise ValueError(f"{name} is {text!r:.40}, and no number of pixels")


def without_ending(path: str) -> str:
    """The name of the image that a file such as a.txt or a.jpg.xml is for."""
    name = re.sub(r"\.\w+$", "", path)
    return name if has_image_extension(name) or "." not in base_name(name) else f"{name}.jpg"
