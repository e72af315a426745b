"""The quick check of a JPEG may change nothing but the speed."""

import random
import sys

import numpy as np
import pytest
import simplejpeg

from tests.support.images import picture, saved
from tfrecord_kit.images import ImageOptions, RejectedImage, normalise
from tfrecord_kit.images.decoders import jpeg

GRAIN = np.random.default_rng(0).integers(0, 60, (45, 70, 3), dtype=np.uint8)
NOISY = picture(45, 70) + GRAIN
PLAIN = {
    "420": saved(NOISY, "jpeg"),
    "422 with its own tables": saved(NOISY, "jpeg", subsampling=1, optimize=True),
    "full blocks and long codes": saved(NOISY, "jpeg", quality=100, subsampling=0),
    "nearly empty blocks": saved(NOISY, "jpeg", quality=5, optimize=True),
    "restarts": saved(NOISY, "jpeg", quality=95, subsampling=0, restart_marker_blocks=4),
    "grey": saved(NOISY[..., 0], "jpeg", quality=98, optimize=True),
    "411": simplejpeg.encode_jpeg(NOISY, colorsubsampling="411"),
}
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


def outcome(data, monkeypatch, *, quickly):
    monkeypatch.setattr(jpeg, "_LEAST_BYTES_TO_FOLLOW", 0)
    try:
        return normalise(data, ImageOptions(), in_bulk=quickly)
    except RejectedImage as error:
        return error.reason, error.detail


@pytest.mark.parametrize("data", PLAIN.values(), ids=PLAIN)
def test_a_flawless_file_is_copied_without_being_decoded(data, monkeypatch):
    monkeypatch.delattr(jpeg.JpegFile, "_turbo_decode")
    assert outcome(data, monkeypatch, quickly=True).data is data
    assert outcome(data + data, monkeypatch, quickly=True).data == data


def test_libjpeg_checks_alone_where_numba_does_not_load(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    monkeypatch.delitem(sys.modules, "tfrecord_kit.images.decoders.jpeg_scan", raising=False)
    monkeypatch.setattr(jpeg, "_quick_check", jpeg._quick_check.__wrapped__)  # Past its cache.
    data = PLAIN["420"]

    assert outcome(data, monkeypatch, quickly=True).data is data
    assert outcome(data[:-200], monkeypatch, quickly=True)[0] == "truncated"


@pytest.mark.parametrize("name", [*PLAIN, "progressive"])
def test_a_damaged_file_fares_as_it_does_with_libjpeg(name, monkeypatch):
    original = PLAIN.get(name) or saved(NOISY, "jpeg", progressive=True)
    rng, copied = random.Random(name), set()
    for _ in range(400):
        data = mutated(original, rng)
        expected = outcome(data, monkeypatch, quickly=False)
        assert outcome(data, monkeypatch, quickly=True) == expected
        copied.add(expected[0] == data)
    assert copied == {True, False}
