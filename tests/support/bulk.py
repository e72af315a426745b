"""Sets the writer's way for many JPEGs beside its way for one. The fuzzer uses this too."""

from tests.support.images import ADOBE_RGB, exif_with, gamma_curve, rgb_profile, xmp_with
from tfrecord_kit.images import RejectedImage, normalise, without_metadata
from tfrecord_kit.images.bulk import open_together
from tfrecord_kit.images.jpeg import markers

WIDE_GAMUT = rgb_profile(ADOBE_RGB, gamma_curve(2.2))


def outcomes(files, options, *, in_bulk):
    results = []
    for file in open_together(files, options) if in_bulk else files:
        try:
            results.append(normalise(file, options))
        except RejectedImage as error:
            results.append((error.reason, error.detail))
    return results


def assert_same_either_way(files, options):
    expected = outcomes(files, options, in_bulk=False)
    assert outcomes(files, options, in_bulk=True) == expected
    together = open_together(files, options)
    assert list(map(without_metadata, together)) == list(map(without_metadata, files))
    return expected


def _segment(marker, body):
    return bytes([0xFF, marker]) + (len(body) + 2).to_bytes(2) + body


def with_any_metadata(jpeg, rng):
    """With a few more segments, mostly where they belong, and sometimes repeated or padded."""
    profile, exif = markers.ICC, markers.EXIF + b"\0"
    halves = b"\1\2" + WIDE_GAMUT[:99], b"\2\2" + WIDE_GAMUT[99:]
    for _ in range(rng.randrange(4)):
        turn = rng.choice([1, 1, 3, 6])
        segments = [
            _segment(markers.APP1, exif + exif_with(turn).removeprefix(exif)),
            _segment(markers.APP1, exif[: rng.choice([5, 6])]),
            _segment(markers.APP1, markers.XMP + b"\0" + xmp_with(turn)),
            _segment(markers.APP2, profile + b"\1\1" + WIDE_GAMUT),
            b"".join(_segment(markers.APP2, profile + half) for half in halves),
            _segment(markers.APP14, markers.ADOBE + b"\0\x64\0\0\0\0" + bytes([turn % 3])),
            _segment(markers.COM, rng.randbytes(rng.randrange(9))),
            b"\xff",
        ]
        at = rng.choice([2, 2, 2, jpeg.rindex(b"\xff\xdb\0"), jpeg.rindex(b"\xff\xda")])
        jpeg = jpeg[:at] + rng.choice(segments) + jpeg[at:]
    return jpeg + rng.choice([b"", b"", b"\xff\xd8 a second picture"])
