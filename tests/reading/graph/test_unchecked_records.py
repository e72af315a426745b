"""What lies past the sample of other people's records is read rightly, or stops the reader."""

import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageCms, PngImagePlugin

from tests.dataset.foreign.support import ENGINES, PIXELS, folder_of
from tests.dataset.foreign.test_images import SPECIAL
from tests.support.reading import take
from tfrecord_kit import open_dataset
from tfrecord_kit.format import features
from tfrecord_kit.reading.graph.screening import screened

NOISE = np.random.default_rng(0).integers(0, 256, (61, 70, 3), "uint8")
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
OTHER_PROFILE = SRGB.replace("sRGB".encode("utf-16-be"), "Wide".encode("utf-16-be"))
XMP = '<x tiff:Orientation="6"/>'


def saved(kind="jpeg", mode="RGB", pixels=NOISE, **options):
    stream = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(stream, kind, **options)
    return stream.getvalue()


def exif(orientation, endian):
    tags = Image.Exif()
    tags[274], tags.endian = orientation, endian
    return tags


def deflated_xmp():
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", XMP, zip=True)
    return text


JPEGS = {
    "plain": saved(),
    "full colour": saved(subsampling=0, optimize=True),
    "grey": saved(mode="L"),
    "CMYK": saved(mode="CMYK"),
    "restarts": saved(restart_marker_rows=1),
    "sRGB": saved(icc_profile=SRGB),
    "upright": saved(exif=exif(1, ">")),
}
ORDINARY = {
    **JPEGS,
    **{f"{n} rows": saved(pixels=NOISE[:n]) for n in (1, 2, 8, 16, 17, 18)},
    "with a trailer": saved() + bytes(100),
    **{f"{mode} PNG": saved("png", mode) for mode in ("RGB", "RGBA", "LA", "P", "1")},
}
DOUBTFUL = {
    **SPECIAL,
    **{f"{name}, half": jpeg[: len(jpeg) * 2 // 3] + b"\xff\xd9" for name, jpeg in JPEGS.items()},
    "last block missing": saved()[:-40] + b"\xff\xd9",
    "half, with a trailer": saved()[:2000] + b"\xff\xd9" + bytes(5000),
    "progressive, half": saved(progressive=True)[:2000] + b"\xff\xd9",
    "grey progressive, half": saved(mode="L", progressive=True)[:1500] + b"\xff\xd9",
    "little-endian": saved(exif=exif(8, "<")),
    "XMP": saved(xmp=XMP.encode()),
    "deflated XMP": saved("png", pnginfo=deflated_xmp()),
    "profile": saved(icc_profile=OTHER_PROFILE),
    "PNG profile": saved("png", icc_profile=OTHER_PROFILE),
    "colour key": saved(
        "png", "P", transparency=int(Image.fromarray(NOISE).convert("P").getpixel((0, 0)))
    ),
    "16 bits": saved("png", "I;16", NOISE[..., 0].astype("uint16")),
}


def test_ordinary_images_pass_in_silence_and_doubtful_ones_stop(capfd):
    screen = tf.function(
        lambda images: screened(images, features.Image(all_plain=False, all_whole=False)),
        input_signature=[tf.TensorSpec([None], tf.string)],
        autograph=False,
    )

    def passes(image):
        try:
            return screen([image]).numpy()[0] == image
        except tf.errors.InvalidArgumentError:
            return False

    assert [name for name, image in ORDINARY.items() if not passes(image)] == []
    assert "JPEG" not in capfd.readouterr().err
    assert [name for name, image in DOUBTFUL.items() if passes(image)] == []


def explained(folder, engine):
    data = open_dataset(folder)
    with pytest.raises(tf.errors.OpError) as caught:
        take(data.train_batches(batch_size=8, image_size=8, engine=engine), 12)
    return str(data.explain(caught.value))


GOOD = [{"image": saved(pixels=PIXELS), "label": n % 2} for n in range(40)]


@pytest.mark.parametrize(
    ("kind", "fault"), [("upside down", "might misread"), ("plain, half", "can't decode")]
)
def test_an_image_past_the_sample_is_named(tmp_path, kind, fault):
    message = explained(folder_of(tmp_path, [*GOOD, {"image": DOUBTFUL[kind]}]), "graph")

    assert "train.tfrec: record 40 at" in message
    assert fault in message


@pytest.mark.filterwarnings("ignore:.*read as a regression")
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("usual", "odd"), [(1, -1), ([0.5, 1.5], [np.nan, np.nan])])
def test_training_stops_at_a_record_with_no_label(tmp_path, engine, usual, odd):
    records = [{**record, "label": usual} for record in GOOD] + [{**GOOD[0], "label": odd}]

    message = explained(folder_of(tmp_path, records), engine)

    assert "train.tfrec: record 40 at" in message
    assert "has no label" in message


@pytest.mark.parametrize("engine", ENGINES)
def test_training_stops_at_a_file_that_ends_in_a_records_header(tmp_path, engine):
    path = folder_of(tmp_path, GOOD) / "train.tfrec"
    path.write_bytes(path.read_bytes() + path.read_bytes()[:7])

    assert "train.tfrec: record 40 at" in explained(tmp_path, engine)
