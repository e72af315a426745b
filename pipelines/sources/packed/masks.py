"""A second image in each sample of a WebDataset or Parquet file, as its mask."""

from collections.abc import Collection
from dataclasses import replace

from pipelines.labels.kinds import LABEL_KINDS
from pipelines.options import ShardOptions
from pipelines.source_image import MISSING, SourceImage, SourceMask
from pipelines.sources.packed.fields import FieldChoices, label_keys_given, usual_labels
from tfrecord_kit.errors import OptionError, option
from tfrecord_kit.format.features import Mask
from tfrecord_kit.format.split_names import split_rank

_NAMES = ("mask", "masks", "seg", "segmentation", "annotation", "label")


def find_mask_key(
    src: str,
    images: Collection[str],
    keys: Collection[str],
    choices: FieldChoices,
    options: ShardOptions,
) -> str | None:
    """Which of the fields of `images` is the mask. `keys` are the other fields."""
    is_asked, given = LABEL_KINDS[options.task].has_masks, label_keys_given(choices)
    others = [key for key in images if key != choices.image_key] if len(images) > 1 else []
    if given:
        found = [key for key in others if [key] == given]
    elif is_asked or not (options.task or usual_labels(keys)):
        found = [key for key in others if key.partition(".")[0].lower() in _NAMES]
    else:
        found = []
    if found[1:] or (is_asked and not found):
        raise OptionError(
            f"{src}: it doesn't say which image is the mask. Give {option('label_key')} with one "
            f"of {', '.join(found or images)}."
        )
    return next(iter(found), None)


def for_masks(choices: FieldChoices, options: ShardOptions) -> tuple[FieldChoices, ShardOptions]:
    return choices._replace(label_key=""), replace(options, task=options.task or Mask.task)


def with_mask(image: SourceImage, mask: SourceImage | None) -> SourceImage:
    """`mask` has been placed as an image would be."""
    if mask and not mask.rejected:
        return replace(image, label=SourceMask(mask.path, mask.size, mask.version, mask.offset))
    if image.rejected or split_rank(image.split or "") == split_rank("test"):
        return image
    return replace(image, rejected=(MISSING[0], "The sample has no mask."))
