"""Boxes, masks and `transform` go wherever the pixels go."""

import pickle
from collections import Counter
from itertools import islice

import numpy as np
import pytest

from tests.support.datasets import BUILD, _store, encoded
from tfrecord_kit import Shuffle, open_dataset
from tfrecord_kit.augment import Affine, Flip, NumpyStep, PadAndCrop, ScaleJitter
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.format import naming
from tfrecord_kit.format.features import Boxes, Image, Mask, MaskFile, Objects, Text, features_of
from tfrecord_kit.format.index import BlockCutter, encode_index
from tfrecord_kit.format.manifest import Counts, Manifest, Shard, Split, StoredFile, encode_manifest
from tfrecord_kit.format.records import frame
from tfrecord_kit.images.mask_files import encode_mask
from tfrecord_kit.reading.native.kernels.masks import fill_masks

CLASSES, COUNT, SIZE = ("ground", "thing"), 24, (96, 128)


def write(folder, label, examples, encoding="mixed"):
    """A split "train" of (pixels, label's value)."""
    image = Image(key=label.image_key, size_keys=label.size_keys, encoding=encoding, channels=3)
    cutter, data = BlockCutter(20_000), b""
    for n, (pixels, value) in enumerate(examples):
        entries = label.encode(value) + Text(key=label.id_key).encode(str(n))
        file = encoded(pixels, "jpeg" if n % 3 else "png")
        data += frame(b"".join(image.record_parts(file, pixels.shape[:2], entries)))
        cutter.add(len(data) - cutter.num_bytes)
    count, name = len(examples), naming.shard_name("tiny", "train", 0, 1, BUILD)
    manifest = Manifest(
        name="tiny",
        build=BUILD,
        features=features_of(image, label, label.id_key),
        counts=Counts(found=count, written=count),
        splits={"train": Split.counting(Counter(), label.width, num_examples=count)},
        index=StoredFile(**_store(folder, naming.index_name(BUILD), encode_index([cutter.blocks]))),
        shards=(Shard(**_store(folder, name, data), split="train", num_records=count),),
    )
    (folder / naming.MANIFEST).write_bytes(encode_manifest(manifest))
    return open_dataset(folder)


def scene(n):
    """A white rectangle on black, as pixels, a box and a mask. Some are large enough to scale."""
    rng = np.random.default_rng(n)
    size = rng.integers(90, 200, 2) * (6 if n % 8 == 1 else 1)
    (y1, x1), (y2, x2) = np.int64(rng.uniform([[0], [0.6]], [[0.4], [1]], (2, 2)) * size).tolist()
    mask = np.zeros(size, np.uint8)
    mask[y1:y2, x1:x2] = 1
    return np.dstack([mask * 255] * 3), np.array([x1, y1, x2, y2]), mask


def objects(pixels, boxes, crowd=None):
    shares = np.reshape(boxes, (-1, 4)) / (pixels.shape[1::-1] * 2)
    return Objects(tuple(map(tuple, shares)), (1,) * len(shares), crowd or (False,) * len(shares))


@pytest.fixture(scope="module")
def with_boxes(tmp_path_factory):
    examples = [(pixels, objects(pixels, box)) for pixels, box, _ in map(scene, range(COUNT))]
    return write(tmp_path_factory.mktemp("boxes"), Boxes(classes=CLASSES, max_boxes=2), examples)


@pytest.fixture(scope="module")
def with_masks(tmp_path_factory):
    examples = [(pixels, MaskFile.of(mask)) for pixels, _, mask in map(scene, range(COUNT))]
    return write(tmp_path_factory.mktemp("masks"), Mask(classes=CLASSES), examples)


def first(batches):
    return next(iter(batches))


def around(is_set):
    ys, xs = np.nonzero(is_set)
    return np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])


def near(is_set):
    """Grown by a pixel each way."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(is_set, 1, "edge"), (3, 3))
    return windows.any(axis=(2, 3))


UNMOVED = NumpyStep(lambda images, _: images, moves_pixels=False)
BOTH_WAYS = Flip(vertical=True)


@pytest.mark.parametrize(
    "options",
    [
        *({"fit": fit} for fit in ("crop", "pad", "stretch")),
        *({"fit": fit, "augment": ScaleJitter(scale=(0.3, 1.8))} for fit in ("crop", "stretch")),
        {"augment": ["scale_jitter", "flip"]},
        {"augment": "random_resized_crop", "interpolation": "bicubic"},
        {"augment": BOTH_WAYS},
        {"augment": PadAndCrop(padding=40)},
        {"augment": Affine(rotation=180, shear=15, shift=0.3)},
        {"augment": [BOTH_WAYS, "affine", BOTH_WAYS], "fit": "crop"},
        {"augment": [PadAndCrop(padding=40), PadAndCrop(padding=40), "flip"]},
        {"augment": [PadAndCrop(padding=30), UNMOVED, "affine", UNMOVED, "flip"]},
        {"augment": [Affine(rotation=60), Affine(rotation=60)]},
        {"augment": [BOTH_WAYS, "affine"], "cache": "decoded"},
        {"augment": ["scale_jitter"], "cache": "encoded", "balance": 1},
    ],
    ids=str,
)
def test_a_painted_rectangle_stays_within_a_pixel_of_its_box_and_its_mask(
    with_boxes, with_masks, options
):
    options = {"batch_size": COUNT, "image_size": SIZE, "seed": 3, **options}
    checked = 0
    for images, labels in islice(with_boxes.train_arrays(**options), 2):
        for image, box, label in zip(images, *(v[:, 0] for v in labels.values()), strict=True):
            if label == 1 and min(box[2:] - box[:2]) > 3:
                # A turned corner is a sliver that fades, so it is judged from both sides.
                faint, bright = around(image[..., 0] > 24), around(image[..., 0] > 160)
                assert (box >= np.minimum(faint, bright) - 1).all()
                assert (box <= np.maximum(faint, bright) + 1).all()
                checked += 1
    assert checked > COUNT
    for images, masks in islice(with_masks.train_arrays(**options), 2):
        for image, mask in zip(images, masks, strict=True):
            assert near(mask == 1)[image[..., 0] > 128].all()
            assert near(image[..., 0] > 64)[mask == 1].all()
            assert not image[~near(near(mask != 255))].any()


@pytest.mark.parametrize("policy", ["rand_augment", "trivial_augment"])
def test_a_policys_warps_move_boxes_and_masks_alike(with_boxes, with_masks, policy):
    options = {"batch_size": COUNT * 4, "image_size": SIZE, "augment": policy}
    options["shuffle"] = Shuffle(block_bytes=10**9)  # So that both come in one order.
    _, labels = first(with_boxes.train_arrays(**options))
    _, masks = first(with_masks.train_arrays(**options))
    pairs = np.flatnonzero(labels["labels"][:, 0] == 1)

    assert len(pairs) > COUNT
    for n in pairs:
        assert abs(around(masks[n] == 1) - labels["boxes"][n, 0]).max() < 2


def test_padding_is_the_default_and_is_black_with_ignored_classes(with_masks, tmp_path):
    white = np.full((20, 40, 3), 255, np.uint8)
    data = write(tmp_path, Mask(classes=CLASSES), [(white, MaskFile.of(white[..., 0] & 1))] * 3)

    for size in (40, 16):
        images, masks, weights = first(data.eval_arrays("train", batch_size=4, image_size=size))
        assert (masks.dtype, weights.tolist()) == (np.uint8, [1, 1, 1, 0])
        assert (images[:3, : size // 2] == 255).all()
        assert not images[:, size // 2 :].any()
        assert (masks[:3, : size // 2] == 1).all()
        assert (masks[:, size // 2 :] == 255).all()
        assert (masks[3] == 255).all()


@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
def test_the_transform_takes_boxes_back_to_the_stored_pixels(with_boxes, fit):
    options = {"batch_size": COUNT, "image_size": SIZE, "fit": fit, "cache": "decoded"}
    batch = first(with_boxes.eval_arrays("train", features=["label", "transform"], **options))

    assert (batch["transform"].dtype, set(batch)) == (np.float32, {"label", "transform", "weight"})
    for n, (matrix, boxes) in enumerate(zip(batch["transform"], batch["label"]["boxes"])):  # noqa: B905
        moved = np.c_[scene(n)[1].reshape(2, 2), [1, 1]] @ matrix.T
        assert np.allclose(moved[:, :2].clip(0, SIZE[::-1]).ravel(), boxes[0], atol=0.01)


def test_training_drops_crowds_and_slivers_and_evaluation_drops_nothing(tmp_path):
    pixels = np.zeros((40, 120, 3), np.uint8)
    boxes = [[0, 0, 42, 40], [50, 0, 60, 10], [50, 10, 70, 30]]
    value = objects(pixels, boxes, crowd=(False, True, False))
    data = write(
        tmp_path, Boxes(classes=CLASSES, max_boxes=3), [(pixels, value), (pixels, Objects())]
    )
    options = {"batch_size": 2, "image_size": 40, "fit": "crop"}

    _, trained = first(data.train_arrays(**options, box_format="center_xywh", max_boxes=4))
    _, scored, _ = first(data.eval_arrays("train", **options))

    assert sorted(trained["labels"].tolist()) == [[-1] * 4, [1, -1, -1, -1]]
    assert np.allclose(trained["boxes"][trained["labels"] == 1], [20, 20, 20, 20])
    assert (trained["boxes"][trained["labels"] < 0] == -1).all()
    assert "crowd" not in trained
    assert np.allclose(scored["boxes"][0], [[0, 0, 2, 40], [10, 0, 20, 10], [10, 10, 30, 30]])
    assert scored["crowd"].tolist() == [[False, True, False], [False] * 3]
    with pytest.raises(DataError, match=r"has 3 boxes.*max_boxes"):
        first(data.train_arrays(**options, max_boxes=2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"augment": "mixup"}, "MixUp can't take the masks along"),
        ({"augment": NumpyStep(lambda images, _: images)}, "moves_pixels=False"),
        ({"augment": "cutmix", "features": ["image", "transform"]}, "CutMix"),
        ({"augment": "scale_jitter", "cache": "decoded"}, "part of decoding"),
        ({"max_boxes": 5}, "has no boxes"),
        ({"fit": "fill"}, "fit"),
    ],
)
def test_what_would_part_labels_from_their_pixels_is_refused(with_masks, options, message):
    with pytest.raises(OptionError, match=message):
        with_masks.train_arrays(batch_size=2, image_size=8, **options)


@pytest.mark.parametrize(
    ("mask", "message"), [(np.zeros((8, 9)), "mask of 9x8"), (np.full((8, 8), 7), "the value 7")]
)
def test_a_mask_that_does_not_fit_stops_the_reading(tmp_path, mask, message):
    example = np.zeros((8, 8, 3), np.uint8), MaskFile.of(mask.astype(np.uint8))
    data = write(tmp_path, Mask(classes=CLASSES), [example])

    with pytest.raises(DataError, match=message):
        first(data.train_arrays(batch_size=1, image_size=8))


def test_masks_of_many_classes_come_as_int32(tmp_path):
    mask = np.full((4, 8), 299, np.uint16)
    label = Mask(classes=tuple(map(str, range(300))))
    data = write(tmp_path, label, [(np.zeros((4, 8, 3), np.uint8), MaskFile.of(mask))])

    _, masks = first(data.train_arrays(batch_size=1, image_size=8, augment=[UNMOVED, "flip"]))

    assert (masks.dtype, masks[0, :, 0].tolist()) == (np.int32, [299] * 4 + [255] * 4)


def test_examples_have_boxes_and_masks_at_the_stored_size(with_boxes, with_masks):
    _, box, mask = scene(5)

    assert np.allclose(pickle.loads(pickle.dumps(with_boxes.examples()))[5]["boxes"], [box])
    assert with_boxes.examples()[5]["labels"].tolist() == [1]
    assert (with_masks.examples().find("5")["mask"] == mask).all()


def test_the_kernel_inflates_as_zlib_does_and_survives_damage():
    rng = np.random.default_rng(0)
    for n in range(300):
        coarse = rng.integers(0, 1 + n % 20, rng.integers(8, 40, 2), np.uint8)
        mask = np.kron(coarse, np.ones(rng.integers(1, 2 + n % 25, 2), np.uint8))
        file, found = np.frombuffer(bytearray(encode_mask(mask)), np.uint8), np.empty_like(mask)
        if is_damaged := n % 2:
            file[rng.integers(43, len(file) - 20)] ^= 1 << n % 8
        spans, sizes = np.array([[0, len(file)]]), np.array([mask.shape])

        (declined,) = fill_masks(file, spans, sizes, np.eye(3)[None, None], 20, found[None])

        assert is_damaged or (not declined and (found == mask).all())


def test_they_reach_tf_data_and_the_graph_engine_says_why_it_cannot(with_boxes, with_masks):
    pytest.importorskip("tensorflow")
    options = {"batch_size": 16, "image_size": 32}

    _, labels = first(with_boxes.train_batches(**options, augment=["scale_jitter", "flip"]))
    *_, (_, last, _) = with_boxes.eval_batches("train", **options)
    _, masks = first(with_masks.train_batches(**options))

    assert {k: v.shape for k, v in labels.items()} == {"boxes": (16, 2, 4), "labels": (16, 2)}
    assert (last["crowd"].shape, masks.shape) == ((8, 2), (16, 32, 32))
    assert first(with_masks.eval_batches("train", **options))[2].shape == (16, 1, 1)
    with pytest.raises(OptionError, match="Reading boxes needs the native engine"):
        with_boxes.train_batches(**options, engine="graph")
    with pytest.raises(OptionError, match='fit="pad" needs the native engine'):
        with_masks.train_batches(**options, engine="graph", features="image")
    stretched = {**options, "features": "image", "fit": "stretch", "crop_fraction": 0.9}
    one, other = (
        first(with_masks.eval_batches("train", **stretched, engine=engine))["image"].numpy()
        for engine in ("graph", "native")
    )
    assert abs(one.astype(int) - other).max() <= 2


def test_they_reach_jax_and_pytorch(with_boxes, with_masks):
    jax, torch = pytest.importorskip("jax"), pytest.importorskip("torch")
    from tfrecord_kit.frameworks import to_jax, torch_loader

    options = {"batch_size": 16, "image_size": 32}

    _, on_devices = first(to_jax(with_boxes.train_arrays(**options)))
    *_, (_, last) = torch_loader(with_boxes.eval_arrays("train", **options))
    _, masks = first(torch_loader(with_masks.train_arrays(**options)))

    assert [isinstance(array, jax.Array) for array in on_devices.values()] == [True, True]
    assert (last["boxes"].shape, last["labels"].dtype) == ((8, 2, 4), torch.int64)
    assert torch.nn.functional.cross_entropy(torch.zeros(16, 2, 32, 32), masks, ignore_index=255)
