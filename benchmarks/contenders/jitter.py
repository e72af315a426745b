"""Boxes or masks with scale jitter and a flip, by torchvision or albumentations, as peers."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset
from torchvision import tv_tensors
from torchvision.io import decode_image
from torchvision.transforms import v2

from benchmarks.contenders.endless import endless_loader

_SIDE, _SCALES = 512, (0.1, 2.0)


class _Annotated(Dataset):
    """A folder from `synthetic.write_annotated`."""

    def __init__(self, folder: Path, label: str) -> None:
        coco = json.loads((folder / "annotations.json").read_text())
        self.has_masks, objects = label == "masks", defaultdict(list)
        for entry in coco["annotations"]:
            objects[entry["image_id"]].append([*entry["bbox"], entry["category_id"]])
        self.images = [str(folder / "images" / image["file_name"]) for image in coco["images"]]
        self.masks = [str(folder / "masks" / f"{Path(path).stem}.png") for path in self.images]
        self.objects = [np.array(objects[image["id"]], np.float32) for image in coco["images"]]
        self._most = max(map(len, self.objects))

    def __len__(self) -> int:
        return len(self.images)

    def padded(self, boxes: Any, labels: Any) -> Any:
        rows = np.full((self._most, 5), -1, np.float32)
        rows[: len(boxes), :4], rows[: len(boxes), 4] = boxes, labels
        return rows


class _Torchvision(_Annotated):
    def __init__(self, folder: Path, label: str) -> None:
        super().__init__(folder, label)
        steps = [
            v2.ScaleJitter((_SIDE, _SIDE), _SCALES, antialias=False),
            v2.RandomCrop(_SIDE, pad_if_needed=True, fill={tv_tensors.Mask: 255, "others": 0}),
            v2.RandomHorizontalFlip(),
        ]
        self._steps = v2.Compose(steps if self.has_masks else [*steps, v2.SanitizeBoundingBoxes()])

    def __getitem__(self, n: int) -> tuple[Any, Any]:
        image = decode_image(self.images[n], mode="RGB")
        if self.has_masks:
            image, mask = self._steps(image, tv_tensors.Mask(decode_image(self.masks[n])))
            return image.permute(1, 2, 0), mask[0]
        objects = torch.from_numpy(self.objects[n])
        boxes = tv_tensors.BoundingBoxes(objects[:, :4], format="XYWH", canvas_size=image.shape[1:])
        image, target = self._steps(image, {"boxes": boxes, "labels": objects[:, 4]})
        return image.permute(1, 2, 0), self.padded(*target.values())


class _Albumentations(_Annotated):
    def __init__(self, folder: Path, label: str) -> None:
        super().__init__(folder, label)
        os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Or importing it asks a server.
        import albumentations
        import cv2

        cv2.setNumThreads(0)
        sides = np.linspace(*_SCALES, 64) * _SIDE
        steps = [
            albumentations.LongestMaxSize(sides.astype(int).tolist()),
            albumentations.RandomCrop(
                _SIDE, _SIDE, pad_if_needed=True, pad_position="top_left", fill_mask=255
            ),
            albumentations.HorizontalFlip(),
        ]
        boxes = albumentations.BboxParams("coco", min_visibility=0.1, clip=True)
        self._steps = albumentations.Compose(steps, None if self.has_masks else boxes)

    def __getitem__(self, n: int) -> tuple[Any, Any]:
        import cv2

        image = cv2.imread(self.images[n], cv2.IMREAD_COLOR_RGB)
        if self.has_masks:
            moved = self._steps(image=image, mask=cv2.imread(self.masks[n], cv2.IMREAD_GRAYSCALE))
            return moved["image"], moved["mask"]
        moved = self._steps(image=image, bboxes=self.objects[n])
        rows = np.reshape(moved["bboxes"], (-1, 5))
        return moved["image"], self.padded(rows[:, :4], rows[:, 4])


def batches(
    folder: str, *, label: str, library: str, batch_size: int, workers: int
) -> Iterator[Any]:
    kind = {"torchvision": _Torchvision, "albumentations": _Albumentations}[library]
    examples = kind(Path(folder), label)
    yield from endless_loader(examples, batch_size, workers)
