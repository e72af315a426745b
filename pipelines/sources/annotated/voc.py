"""Pascal VOC: an XML file of boxes for each image, or a mask in SegmentationClass."""

import re
from xml.etree import ElementTree

from pipelines.labels.class_names import clean_class_name
from pipelines.source_image import SourceBoxes
from pipelines.sources.annotated.download import BAD_ANNOTATION, Download, pixels_in, without_ending
from pipelines.sources.annotated.masks import pair_masks, read_legend
from tfrecord_kit.errors import DataError, option
from tfrecord_kit.format.text_file import class_name

_MASK_FOLDERS = re.compile("Segmentation(Class|Object)/")
_CLASSES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse "
    "motorbike person pottedplant sheep sofa train tvmonitor"
)


def parse_voc(text: str) -> tuple[str, SourceBoxes] | None:
    """The image's name and objects, or None for XML of another kind. Raises ValueError."""
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise ValueError(f"the XML is damaged ({error})") from None
    if root.tag.lower() != "annotation":
        return None
    corners, names, difficult = [], [], []
    for each in root.findall("object"):  # Not their parts, which have boxes too.
        x1, y1, x2, y2 = _numbers(each, "bndbox", ("xmin", "ymin", "xmax", "ymax"))
        # Corners count from 1 and are inclusive, but equal ones are a stray click.
        corners.append((x1, y1, x2, y2) if (x1, y1) == (x2, y2) else (x1 - 1, y1 - 1, x2, y2))
        if not (name := class_name(each.findtext("name", ""))):
            raise ValueError("an object has no name")
        if name.splitlines()[1:]:
            raise ValueError("an object's name has a line break")
        names.append(clean_class_name(name))
        difficult.append(each.findtext("difficult", "").strip().lower() in ("1", "true"))
    height, width = map(round, _numbers(root, "size", ("height", "width"), "0"))
    return root.findtext("filename", ""), SourceBoxes.of(corners, names, difficult, (height, width))


def _numbers(
    element: ElementTree.Element, child: str, tags: tuple[str, ...], default: str = ""
) -> list[float]:
    """A path such as bndbox/xmin would take ElementTree's slow way."""
    found = element.find(child)
    texts = ("" if found is None else found.findtext(tag, "").strip() for tag in tags)
    return [pixels_in(t or default, f"{child}/{tag}") for t, tag in zip(texts, tags, strict=True)]


def import_voc(download: Download) -> None:
    if download.has_masks:
        _import_masks(download)
        return
    files, images = download.annotations, download.images
    download.images = images.only(id for id in images.images if not _MASK_FOLDERS.search(id))
    for id, text in sorted(files.texts(files.named(r".*\.xml"), download.encoding)):
        # Files get renamed in pairs, so the XML's own name is likelier right than what it says.
        name = without_ending(id)
        image = download.images.find(name, id)
        try:
            if parsed := parse_voc(text):
                image = image or download.images.find(parsed[0], id)
                download.add(image, parsed[0] or name, id, label=parsed[1])
        except ValueError as cause:
            download.add(image, name, id, rejected=(BAD_ANNOTATION, f"In {id}, {cause}."))
    if not download.added:
        raise DataError(
            f"{files.root}: it holds no XML files in VOC's format. Give their folder with "
            f"{option('annotations')} or, for masks, {option('task', 'segmentation')}."
        )
    download.take_listed_splits("main")


def _import_masks(download: Download) -> None:
    files = download.annotations
    masks = [id for id in files.images if download.are_chosen or "/SegmentationClass/" in f"/{id}"]
    if not masks:
        raise DataError(
            f"{files.root}: it has no masks in a folder SegmentationClass. Give their folder with "
            f"{option('annotations')}."
        )
    pair_masks(download, masks)
    is_pascals = any(year in f"{files.root}/{masks[0]}" for year in ("VOC2007", "VOC201"))
    read_legend(download, _CLASSES.split() if is_pascals else ())
