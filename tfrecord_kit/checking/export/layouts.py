"""Where an export puts each image, and how it writes the labels that fit no table."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

from tfrecord_kit.checking.export.file_names import FileNames
from tfrecord_kit.dataset.model import StoredDataset, StoredShard
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.format.example import BadRecordError
from tfrecord_kit.format.features.boxes import Boxes, Objects
from tfrecord_kit.format.features.mask import Mask, MaskFile
from tfrecord_kit.images.appearance import appearance_of
from tfrecord_kit.images.geometry import Size
from tfrecord_kit.images.image_file import Pixels
from tfrecord_kit.images.mask_files import encode_mask


class OutputFile(NamedTuple):
    path: str  # Within the export.
    contents: bytes | Pixels  # Pixels are saved as a PNG.


class FolderLayout:
    """train/CLASS/x.jpg where an image has one class, and otherwise train/x.jpg."""

    command = "images"

    def __init__(self, stored: StoredDataset, schema: RecordSchema, names: FileNames) -> None:
        self._schema = schema
        self.split_folders = {split: names.new("", split) for split in stored.ordered_splits}
        classes = schema.classes if schema.label and schema.label.is_single_class else ()
        self.class_folders = {
            (split, name): names.new(folder, name)
            for split, folder in self.split_folders.items()
            for name in classes
        }

    def folder(self, split: str, classes: list[str]) -> str:
        inner = self.class_folders.get((split, classes[0])) if classes else None
        return f"{self.split_folders[split]}/{inner}" if inner else self.split_folders[split]

    def label_files(
        self, image: OutputFile, label: Any, columns: dict[str, Any], shard: StoredShard
    ) -> list[OutputFile]:
        return []

    def last_files(self) -> Iterator[OutputFile]:
        return iter(())


class CocoLayout(FolderLayout):
    """train/x.jpg, annotations/instances_train.json, and any captions_train.json."""

    command = "coco"

    def __init__(self, stored: StoredDataset, schema: RecordSchema, names: FileNames) -> None:
        names.new("", "annotations")
        super().__init__(stored, schema, names)
        ids = cast(Boxes, schema.label).source_ids
        are_numbers = ids and all(isinstance(id, int) for id in ids)
        self._ids = ids if are_numbers else range(1, schema.width + 1)
        # As JSON already, which takes a fraction of the memory. All are by split.
        self._images: dict[str, list[str]] = defaultdict(list)
        self._captions: dict[str, list[str]] = defaultdict(list)
        self._objects: dict[str, list[str]] = {}

    def label_files(
        self, image: OutputFile, label: Objects | None, columns: dict[str, Any], shard: StoredShard
    ) -> list[OutputFile]:
        images, size = self._images[shard.split], _size_of(image)
        entry = {"id": len(images) + 1, "file_name": image.path.rpartition("/")[2]}
        images.append(json.dumps(entry | {"height": size[0], "width": size[1]}))
        texts, captions = columns.get("caption"), self._captions[shard.split]
        for text in texts if isinstance(texts, list) else [texts] * isinstance(texts, str):
            caption = {"id": len(captions) + 1, "image_id": len(images), "caption": text}
            captions.append(json.dumps(caption))
        if label is None:
            return []
        objects = self._objects.setdefault(shard.split, [])
        found = cast(Boxes, self._schema.label).as_example(label, size, shard.label_map)
        arrays = (found[name].tolist() for name in ("boxes", "labels", "crowd"))
        for (x1, y1, x2, y2), number, is_crowd in zip(*arrays, strict=True):
            box = [round(side, 3) for side in (x1, y1, x2 - x1, y2 - y1)]
            ids = {
                "id": len(objects) + 1,
                "image_id": len(images),
                "category_id": self._ids[number],
            }
            shape = {"bbox": box, "area": round(box[2] * box[3], 3), "iscrowd": int(is_crowd)}
            objects.append(json.dumps(ids | shape))
        return []

    def last_files(self) -> Iterator[OutputFile]:
        named = zip(self._ids, self._schema.classes, strict=True)
        categories = [json.dumps({"id": id, "name": name}) for id, name in named]
        for split, images in self._images.items():
            if (objects := self._objects.get(split)) is None:
                yield self._file("image_info", split, categories=categories, images=images)
            else:
                yield self._file(
                    "instances", split, categories=categories, images=images, annotations=objects
                )
            if captions := self._captions[split]:
                yield self._file("captions", split, images=images, annotations=captions)

    def _file(self, kind: str, split: str, **lists: list[str]) -> OutputFile:
        parts = (f'"{key}": [\n' + ",\n".join(items) + "\n]" for key, items in lists.items())
        text = '{"info": {},\n' + ",\n".join(parts) + "}\n"
        return OutputFile(f"annotations/{kind}_{self.split_folders[split]}.json", text.encode())


class MaskLayout(FolderLayout):
    """images/train/x.jpg, masks/train/x.png with the classes' numbers, and classes.txt."""

    command = "masks"

    def folder(self, split: str, classes: list[str]) -> str:
        return f"images/{self.split_folders[split]}"

    def label_files(
        self, image: OutputFile, label: MaskFile | None, columns: dict[str, Any], shard: StoredShard
    ) -> list[OutputFile]:
        if label is None:
            return []
        data = label.data
        if shard.label_map or not self._schema.columns_are_promised:
            mask = cast(Mask, self._schema.label)
            numbers = mask.decode(data, _size_of(image), shard.label_map)
            data = encode_mask(numbers if numbers.itemsize == 1 else numbers.astype("uint16"))
        stem = image.path.removeprefix("images/").rpartition(".")[0]
        return [OutputFile(f"masks/{stem}.png", data)]

    def last_files(self) -> Iterator[OutputFile]:
        yield OutputFile("classes.txt", "".join(f"{n}\n" for n in self._schema.classes).encode())


LAYOUTS: dict[str, type[FolderLayout]] = {Boxes.task: CocoLayout, Mask.task: MaskLayout}


def _size_of(image: OutputFile) -> Size:
    """Once upright."""
    if not isinstance(image.contents, bytes):
        return image.contents.shape[0], image.contents.shape[1]
    if (appearance := appearance_of(image.contents, decode=False)) is None:
        raise BadRecordError("holds an image whose size can't be read")
    return appearance.height, appearance.width
