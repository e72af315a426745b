import numpy as np
import pytest
import tensorflow as tf

from tests.support.datasets import encoded, pixels_of, write_dataset
from tests.support.reading import take
from tfrecord_kit import TfrecordKitError, augment, open_dataset
from tfrecord_kit.augment.draws import BOX_DRAWS, draws_at, random_boxes
from tfrecord_kit.augment.graph.xla import host_has_xla, on_a_host
from tfrecord_kit.reading.cropping import Cropping
from tfrecord_kit.reading.graph.decode import GraphDecoder

SEED = tf.constant([1, 2], tf.int64)


@pytest.fixture(params=[False, True], ids=["here", "sent away"])
def images(request):
    """For each of the kernels' two forms."""
    pixels = np.random.default_rng(0).integers(1, 256, (32, 12, 20, 3), dtype=np.uint8)
    pixels[:, 0, :3] = [[1, 1, 1], [255, 255, 255], [255, 1, 255]]
    with on_a_host(sent_away=request.param):
        yield pixels


def run(step, images):
    return step(tf.constant(images), SEED).numpy()


def draws(low, high):
    return tf.random.stateless_uniform([32], SEED, low, high).numpy()


@pytest.mark.parametrize(
    ("step", "reference", "low", "high"),
    [
        (augment.Saturation(), tf.image.adjust_saturation, 0, 2),
        (augment.Brightness(max_delta=0.4), tf.image.adjust_brightness, -0.4, 0.4),
        (augment.Contrast(lower=0.2, upper=1.9), tf.image.adjust_contrast, 0.2, 1.9),
        (augment.Hue(max_delta=0.5), tf.image.adjust_hue, -0.5, 0.5),
    ],
    ids=["saturation", "brightness", "contrast", "hue"],
)
def test_a_colour_change_matches_tf_image_with_a_draw_for_each_example(
    images, step, reference, low, high
):
    pairs = zip(images.astype(np.float32) / 255, draws(low, high), strict=True)
    expected = np.clip([reference(image, float(draw)) for image, draw in pairs], 0, 1) * 255

    assert np.abs(run(step, images) - expected).max() < 0.55


@pytest.mark.parametrize("step", [augment.Saturation(), augment.Hue()], ids=str)
def test_black_and_one_channel_images_have_no_colour_to_change(images, step):
    for plain in (np.zeros_like(images), images[..., :1]):
        np.testing.assert_array_equal(run(step, plain), plain)


@pytest.mark.parametrize(("step", "ways"), [(augment.Flip(), 2), (augment.Flip(vertical=True), 4)])
def test_each_example_is_flipped_or_not_by_itself(images, step, ways):
    forms = [np.flip(images, axes) for axes in [(), 2, 1, (1, 2)][:ways]]

    matches = np.array([(run(step, images) == form).all(axis=(1, 2, 3)) for form in forms])

    assert (matches.sum(axis=0) == 1).all()
    assert matches.any(axis=1).all()


def test_pad_and_crop_shifts_each_example_by_up_to_the_padding(images):
    padded = np.pad(images, [(0, 0), (2, 2), (2, 2), (0, 0)])

    shifts = [
        (y, x)
        for result, source in zip(run(augment.PadAndCrop(padding=2), images), padded, strict=True)
        for y, x in np.ndindex(5, 5)
        if (source[y : y + 12, x : x + 20] == result).all()
    ]

    assert len(shifts) == 32
    assert {y for y, _ in shifts} == {x for _, x in shifts} == set(range(5))


def box_around(mask):
    rows, columns = np.nonzero(mask)
    assert mask[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1].all()
    return rows.min(), columns.min(), np.ptp(rows) + 1, np.ptp(columns) + 1


def test_cutout_paints_one_box_in_each_example(images):
    results = run(augment.Cutout(size=0.5), images)

    holes = (results == 0).all(axis=-1)
    boxes = np.array([box_around(hole) for hole in holes])
    np.testing.assert_array_equal(results[~holes], images[~holes])
    assert boxes[:, 2:].max(axis=0).tolist() == [6, 10]
    assert (boxes[:, 2:] >= [3, 5]).all()
    assert len(np.unique(boxes, axis=0)) > 20


def mix(step, images):
    mixed, labels = step(tf.constant(images), tf.eye(32), SEED)
    np.testing.assert_allclose(labels.numpy().sum(axis=1), 1, atol=1e-6)
    assert len(np.unique(np.diag(labels))) > 16
    return mixed.numpy(), labels.numpy()


def test_mixup_blends_pixels_as_it_blends_labels(images):
    mixed, labels = mix(augment.MixUp(alpha=1), images)

    assert np.abs(mixed - np.tensordot(labels, images, 1)).max() < 0.55


def test_cutmix_weighs_labels_by_the_pixels_that_it_pastes(images):
    plain = np.broadcast_to(np.arange(32, dtype=np.uint8)[:, None, None, None], images.shape)

    mixed, labels = mix(augment.CutMix(), plain)

    shares = [np.bincount(image.ravel(), minlength=32) / image.size for image in mixed]
    np.testing.assert_allclose(labels, shares, atol=1e-6)


def boxes_of(crop, sizes):
    drawn = draws_at(np, 1, np.arange(len(sizes)), BOX_DRAWS)
    return random_boxes(np, np.array(sizes), drawn, area=crop.area, aspect=crop.aspect)


def test_random_boxes_keep_to_their_area_and_aspect_and_lie_inside():
    crop = augment.RandomResizedCrop(area=(0.2, 0.6))

    top, left, height, width = boxes_of(crop, [[600, 800]] * 2000).T

    assert (top.min(), left.min(), (top + height).max(), (left + width).max()) == (0, 0, 600, 800)
    areas, aspects = height * width / 480_000, width / height
    np.testing.assert_allclose(np.quantile(areas, [0, 0.5, 1]), [0.2, 0.4, 0.6], atol=0.015)
    np.testing.assert_allclose(np.quantile(aspects, [0, 0.5, 1]), [3 / 4, 1, 4 / 3], atol=0.02)


def test_where_no_box_fits_the_largest_of_an_allowed_shape_is_taken():
    boxes = boxes_of(augment.RandomResizedCrop(), [[30, 9000], [1, 1]])

    assert boxes[:, 2:].tolist() == [[30, 40], [1, 1]]


def test_decoding_only_the_window_of_a_jpeg_matches_cropping_the_whole_picture():
    jpegs = [encoded(pixels_of(n, n, (41 + 47 * n, 57 + 53 * n)), "jpeg") for n in range(16)]
    pngs = [tf.io.encode_png(tf.io.decode_jpeg(jpeg)).numpy() for jpeg in jpegs]
    crop = augment.RandomResizedCrop()
    cropping = Cropping(stored_size=None, size=(32, 32), random_crop=crop)
    decode = GraphDecoder(encoding="mixed", channels=3, cropping=cropping)

    from_windows, from_wholes = (
        decode(tf.constant(stored), tf.range(16, dtype=tf.int64)).numpy()
        for stored in (jpegs, pngs)
    )

    assert np.abs(from_windows.astype(int) - from_wholes).mean(axis=(1, 2, 3)).max() < 3


def test_each_epoch_crops_an_image_anew(tmp_path):
    data = open_dataset(write_dataset(tmp_path, {"train": [1]}, size=(64, 64), encoding="raw"))

    batches = take(
        data.train_batches(
            batch_size=4, image_size=8, augment="random_resized_crop", engine="graph"
        ),
        3,
    )

    assert len(np.unique(np.concatenate([images for images, _ in batches]), axis=0)) == 12


def test_mixing_makes_the_readers_labels_soft_and_a_users_function_gets_the_batch(tmp_path):
    def invert(images, seed):
        assert (images.shape, seed.shape, seed.dtype) == ((128, 16, 16, 3), (2,), tf.int64)
        if seed[1] >= 0:  # AutoGraph applies to a user's function.
            images = 255 - images
        return images

    data = open_dataset(write_dataset(tmp_path))
    plain = data.train_batches(batch_size=128, augment=["mixup", "cutmix"], engine="graph")
    inverted = data.train_batches(
        batch_size=128, augment=["mixup", "cutmix", invert], engine="graph"
    )

    assert plain.element_spec[1] == tf.TensorSpec((128, 3), tf.float32)
    np.testing.assert_array_equal(take(inverted, 1)[0][0], 255 - take(plain, 1)[0][0])


@pytest.mark.skipif(not host_has_xla(), reason="this TensorFlow has no XLA for the CPU")
def test_augmentations_compile_into_a_training_step(images):
    def augmented(batch, seed):
        return augment.Saturation(lower=0, upper=0)(augment.Flip()(batch, seed), seed)

    results = tf.function(augmented, jit_compile=True)(images, SEED).numpy()

    grey = images.max(axis=-1, keepdims=True)
    kept, flipped = ((results == form).all(axis=(1, 2, 3)) for form in (grey, grey[:, :, ::-1]))
    assert (kept ^ flipped).all()


@pytest.mark.parametrize(
    "make",
    [
        lambda: augment.Saturation(lower=2, upper=1),
        lambda: augment.Hue(max_delta=0.7),
        lambda: augment.Cutout(size=16),
        lambda: augment.RandomResizedCrop(area=(8, 100)),
        lambda: augment.MixUp(alpha=0),
    ],
)
def test_a_setting_out_of_range_is_refused(make):
    with pytest.raises(TfrecordKitError, match="give"):
        make()
