"""Images that each have a mask: in a sibling folder, under a longer name, or as x.png by x.jpg."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from pipelines.source_image import SourceMask
from pipelines.sources.annotated.download import Download
from pipelines.sources.annotated.files import split_of, stem_of
from tfrecord_kit.errors import DataError, OptionError, option

_MASK = (
    r"masks?|labels?|annotations?|ann|gt|ground[ _-]?truths?|seg(mentations?|maps?|s)?|trimaps?"
    r"|gtfine|mattes?"
)
_IMAGE = r"images?|imgs?|photos?|frames?|rgb|sat|leftimg8bit|jpegimages"
_MASK_FOLDER = re.compile(rf"(?i)(?<![a-z])({_MASK})(?![a-z])|masks?$|annot$|^segmentationclass$")
_IMAGE_FOLDER = re.compile(rf"(?i)(?<![a-z])({_IMAGE})(?![a-z])")
_IN_MASK_NAME = re.compile(rf"(?i)[ _.-]({_MASK}|gtfine_labelids|(?-i:L))$|^(mask|label|gt)[ _-]")
_IN_IMAGE_NAME = re.compile(rf"(?i)[ _.-]({_IMAGE})$|^({_IMAGE})[ _-]")
_OTHER_RENDERINGS = re.compile(r"_gtFine_(color|instanceIds)\.png$|SegmentationObject/")
_LEGENDS = r"_classes\.csv|class(es|_dict|_names)\.(csv|txt)|label_?(map|colors)\.txt"


def import_masks(download: Download) -> None:
    files = download.annotations
    ids = [id for id in files.images if not _OTHER_RENDERINGS.search(id)] or files.images
    is_apart = files.root != download.images.root or not {*ids} & {*download.images.images}
    if is_apart or (download.are_chosen and len(ids) < len(download.images.images)):
        masks = ids
    elif len(download.images.images) < len(download.whole.images):  # All but the chosen images.
        masks = [id for id in ids if id not in download.images.by_id] or find_masks(ids)
    else:
        masks = find_masks(ids)
    if not masks:
        raise DataError(
            f"{files.root}: its names don't say which images are masks, as masks/a.png, a_mask.png "
            f"or a.png beside a.jpg would. Give their folder with {option('annotations')}."
        )
    pair_masks(download, masks)
    read_legend(download)


def find_masks(ids: Collection[str]) -> list[str]:
    """Those of a download's images that their names show to be masks."""
    top = len(posixpath.commonpath([posixpath.dirname(id) for id in ids] or [""]))
    kinds = {id: _folder_kind(posixpath.dirname(id)[top:]) for id in ids}
    if in_folders := [id for id in ids if kinds[id] == "mask"]:
        return in_folders
    if named := [id for id in ids if _IN_MASK_NAME.search(stem_of(id))]:
        return named
    photos = {id.rpartition(".")[0] for id in ids if not id.lower().endswith(".png")}
    return [id for id in ids if id.lower().endswith(".png") and id[:-4] in photos]


def _folder_kind(folder: str) -> str | None:
    for name in reversed(folder.split("/")):
        if _MASK_FOLDER.search(name):
            return "mask"
        if _IMAGE_FOLDER.search(name):
            return "image"
    return None


def pair_masks(download: Download, masks: list[str]) -> None:
    files, is_beside = download.annotations, download.annotations.root == download.images.root
    if not is_beside and (files.archive or download.images.archive):
        raise OptionError(
            f"{files.root}: masks must lie in the archive of their images. Unpack both first."
        )
    others = filter(_OTHER_RENDERINGS.search, download.images.images)
    download.reasons |= dict.fromkeys(others, "not_chosen")
    taken = {*download.reasons, *(masks if is_beside else ())}
    images = download.images.only(id for id in download.images.images if id not in taken)
    longer = defaultdict(list)  # Images such as a_sat.jpg, by the name that they share.
    for id in images.images:
        longer[_IN_IMAGE_NAME.sub("", stem_of(id))].append(id)
    for id in masks:
        short = _IN_MASK_NAME.sub("", stem_of(id))
        names = stem_of(id), short, *map(stem_of, longer[short])
        found = (images.find(f"{posixpath.dirname(id)}/{name}.png", id) for name in names)
        image = next(filter(None, found), None)
        if image and split_of(id) not in (None, split_of(image) or split_of(id)):
            image = None  # Only its namesake in another split.
        file = files.by_id[id]
        mask = SourceMask(file.path, file.size, file.version, file.offset)
        download.add(image, short, id, label=mask, rejected=file.rejected)
    download.take_listed_splits("segmentation")


def read_legend(download: Download, default: Sequence[str] = ()) -> None:
    """Takes the lines that name the masks' values from the download, unless the user gave some."""
    files = download.source
    texts = dict(files.texts(files.named(_LEGENDS), download.encoding))
    download.reasons |= dict.fromkeys(texts, "annotation")
    if download.options.classes is None:
        lines = (line.strip() for id in sorted(texts) for line in texts[id].splitlines())
        classes = tuple(dict.fromkeys(line for line in lines if line.strip(",; "))) or default
        download.options = replace(download.options, classes=classes or None)
