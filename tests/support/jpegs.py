"""Sets the batch decoder and the encoder beside libjpeg-turbo. The fuzzer uses this too.

Run as a module, it compares them on sound and damaged files, with whatever settings Numba has.
"""

import io
import math
import random

import numpy as np
import simplejpeg
from PIL import Image

from tfrecord_kit.images.geometry import Crop
from tfrecord_kit.images.image_file import JpegSettings
from tfrecord_kit.images.jpeg import decoder, encoder
from tfrecord_kit.images.jpeg.headers import read_headers
from tfrecord_kit.images.programs import empty_program, no_outputs
from tfrecord_kit.images.resizing import cropped

SAMPLINGS = "444", "422", "420"
PIECES = (b"\0", b"\xff", b"\xff\0", b"\xff\xff", b"\xff\xd0", b"\xff\xd9", b"\xff\xc4", bytes(40))


def mutated(data, rng):
    scan = data.index(b"\xff\xda")
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        headers, whole, tail = (2, scan + 14), (2, len(data)), (len(data) - 8, len(data))
        at = rng.randrange(*rng.choice([headers, whole, tail]))
        before, here, after = data[:at], data[at : at + 1] or b"\0", data[at + 1 :]
        changed = rng.choice(
            [
                before + bytes([here[0] ^ 1 << rng.randrange(8)]) + after,
                before + rng.randbytes(1) + after,
                before + rng.choice(PIECES) + here + after,
                before + rng.choice(PIECES) + after,
                before + after[rng.choice([0, 1, 30]) :],
                before + rng.choice([b"", b"\xff\xd9"]),
            ]
        )
        data = changed if len(changed) > 10 else data
    return data


def any_jpeg(rng, most_side=120):
    """A baseline JPEG of any size, sampling, quality, tables and restarts."""
    size = [rng.randint(1, rng.choice([20, most_side])) for _ in "wh"]
    grain = [max(side // rng.choice([1, 3, 20]), 1) for side in size]
    noise = Image.frombytes("RGB", grain, rng.randbytes(3 * grain[0] * grain[1]))
    picture = noise.resize(size, rng.choice([Image.NEAREST, Image.BICUBIC]))
    options = {"subsampling": rng.randrange(3), "optimize": rng.random() < 0.5}
    options["restart_marker_blocks"] = rng.choice([0, 0, 1, 2, 3, 7, 50])
    if rng.random() < 0.2:
        options["qtables"] = [[rng.randint(1, 255) for _ in range(64)] for _ in range(3)]
    else:
        options["quality"] = rng.choice([1, 30, 75, 90, 100, rng.randint(1, 100)])
    picture.convert(rng.choice(["RGB", "RGB", "RGB", "L"])).save(
        out := io.BytesIO(), "jpeg", **options
    )
    return out.getvalue()


def by_libjpeg(jpeg, channels, scale):
    height, width = (-(-side // scale) for side in simplejpeg.decode_jpeg_header(jpeg)[:2])
    if scale == 1:
        return simplejpeg.decode_jpeg(jpeg, "RGB" if channels == 3 else "GRAY")
    # Pillow, since simplejpeg can't be told a scale, and finds a smaller one for a tiny image.
    image = Image.open(io.BytesIO(jpeg))
    image.draft("RGB" if channels == 3 else "L", None)
    image._size, image.decoderconfig = (width, height), (scale, 0)
    image.tile = [image.tile[0]._replace(extents=(0, 0, width, height))]
    return np.atleast_3d(image.convert("RGB" if channels == 3 else "L"))


def decoded_together(files, shape, *, scales=1, choose_box=None, bicubic=False, checks_all=True):
    """Asserts that each image that is decoded has libjpeg's pixels. Gives which are decoded."""
    data, spans = decoder.side_by_side(files)
    jobs = decoder.jobs_for(read_headers(data, spans))
    jobs["scale"], jobs["bicubic"], jobs["checks_all"] = scales, bicubic, checks_all
    for job in jobs:
        size = np.maximum(np.ceil(job["box"][2:] / job["scale"]), 1).astype(int).tolist()
        job["box"] = choose_box(*size) if choose_box else (0, 0, *size)
    images = np.full((len(files) + 1, *shape), 77, np.uint8)

    decoder.decode(data, jobs, images[:-1], empty_program(len(files)), no_outputs(len(files)))

    assert (images[-1] == 77).all()
    for file, job, image in zip(files, jobs, images, strict=False):
        if job["scan_end"]:
            if checks_all:
                simplejpeg.decode_jpeg(file, "GRAY", min_height=1, min_width=1)  # It has no doubt.
            whole = by_libjpeg(file, shape[2], int(job["scale"]))
            crop = Crop(tuple(job["box"]), shape[:2], "bicubic" if bicubic else "bilinear")
            assert np.array_equal(image, cropped(whole, crop))
    return jobs["scan_end"] != 0


def decoded_whole(file, channels=3, scale=1, copies=1):
    size = [-(-side // scale) for side in simplejpeg.decode_jpeg_header(file)[:2]]
    return decoded_together([file] * copies, (*size, channels), scales=scale).all()


def checked_together(files):
    """Asserts that the check passes only what libjpeg-turbo does. Gives which it passes."""
    data, spans = decoder.side_by_side(files)
    jobs, count = decoder.jobs_for(read_headers(data, spans)), len(files)
    nothing = np.empty((count, 0, 0, 1), np.uint8)

    decoder.decode(data, jobs, nothing, empty_program(count), no_outputs(count))

    for file, end in zip(files, jobs["scan_end"], strict=True):
        if end:
            simplejpeg.decode_jpeg(file, "GRAY", min_height=1, min_width=1)
    return jobs["scan_end"] != 0


def compare_encoding(rng):
    """Our encoder's bytes with libjpeg-turbo's, for any size, sampling and quality."""
    shape = rng.randint(1, 70), rng.randint(1, 70), rng.choice([1, 3, 3, 3])
    pixels = np.frombuffer(rng.randbytes(math.prod(shape)), np.uint8).reshape(shape)
    # Black and white give the largest coefficients, and faint noise the longest runs of zeros.
    pixels = rng.choice([pixels, (pixels >> 7) * 255, pixels >> 5, pixels & 0 | pixels[:1]])
    quality, sampling = rng.choice([1, 90, 100, rng.randint(1, 100)]), rng.choice(SAMPLINGS)
    options = {"subsampling": SAMPLINGS.index(sampling)} if shape[2] == 3 else {}
    picture = Image.fromarray(pixels if shape[2] == 3 else pixels[..., 0])
    picture.save(expected := io.BytesIO(), "jpeg", quality=quality, **options)

    assert encoder.encode(pixels, JpegSettings(quality, sampling)) == expected.getvalue()


def any_box(rng, height, width):
    top, left = rng.uniform(0, height - 0.5), rng.uniform(0, width - 0.5)
    return top, left, rng.uniform(0.5, height - top), rng.uniform(0.5, width - left)


def decoded_in_any_way(files, rng, **options):
    return decoded_together(
        files,
        (rng.randint(1, 50), rng.randint(1, 50), rng.choice([1, 3, 3])),
        scales=[rng.choice([1, 1, 2, 4, 8]) for _ in files],
        choose_box=lambda *size: any_box(rng, *size),
        bicubic=rng.random() < 0.3,
        **options,
    )


def compare_sound_files(seed, rounds=40):
    rng = random.Random(seed)
    for _ in range(rounds):
        files = [any_jpeg(rng) for _ in range(rng.randint(1, 12))]
        assert decoded_in_any_way(files, rng, checks_all=rng.random() < 0.5).all()
        assert decoded_whole(files[0], rng.choice([1, 3, 3]), rng.choice([1, 1, 2, 4, 8]))
        assert checked_together(files).all()


def compare_damaged_files(seed, rounds=150):
    rng, decoded = random.Random(seed), []
    for _ in range(rounds):
        jpeg = any_jpeg(rng, 50)
        files = [mutated(jpeg, rng) for _ in range(12)]
        decoded += list(decoded_in_any_way(files, rng))
        assert checked_together(files)[decoded[-12:]].all()
    assert 0.05 < np.mean(decoded) < 0.6


if __name__ == "__main__":
    compare_sound_files(0)
    compare_damaged_files(0)
    for seed in range(100):
        compare_encoding(random.Random(seed))
