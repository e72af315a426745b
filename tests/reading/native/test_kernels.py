"""The compiled parsers, against the libraries that they stand in for, on any bytes."""

import ml_dtypes
import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.datasets import encoded, pixels_of
from tfrecord_kit.augment.native.canvas import Canvas
from tfrecord_kit.format.example import Record, parse_features
from tfrecord_kit.format.records import crc32c, frame
from tfrecord_kit.images.jpeg.headers import read_headers
from tfrecord_kit.images.programs import run
from tfrecord_kit.reading.native.kernels import framing, parsing
from tfrecord_kit.reading.native.kernels.pixels import conversion, gains_and_offsets
from tfrecord_kit.reading.native.kernels.png import find_pngs
from tfrecord_kit.reading.normalization import normalization_of

KEY = np.frombuffer(b"key", np.uint8)
FEATURES = st.lists(
    st.tuples(
        st.sampled_from(["key", "kex", "ke", "keys", ""]),
        st.one_of(
            st.tuples(st.just("bytes_list"), st.lists(st.binary(max_size=200), max_size=2)),
            st.tuples(
                st.just("int64_list"), st.lists(st.integers(-(2**31), 2**31 - 1), max_size=2)
            ),
            st.tuples(st.just("float_list"), st.lists(st.just(0.5), max_size=2)),
        ),
    ),
    max_size=4,
)


def serialised(features):
    record = Record()
    for key, (kind, values) in features:
        getattr(record.features.feature.add(key=key).value, kind).value.extend(values)
    return record.SerializeToString()


def as_array(contents):
    return np.frombuffer(bytearray(contents), np.uint8)


@given(payloads=st.lists(st.binary(max_size=40), max_size=150), cut=st.integers(0, 15))
def test_whole_records_are_found(payloads, cut):
    records = [frame(payload) for payload in payloads]

    bounds, needed = framing.find_records(as_array(b"".join(records) + frame(b"")[:cut]))

    assert bounds.tolist() == np.cumsum([0, *map(len, records)]).tolist()
    assert needed == (12 if cut < 12 else 16)


def test_any_flipped_bit_is_noticed():
    for bit in range(8 * 35):
        contents = as_array(frame(bytes(range(19))))
        contents[bit // 8] ^= 1 << bit % 8

        bounds, needed = framing.find_records(contents)

        assert (len(bounds), needed) == (1, -1)


def test_the_checksum_for_cpus_with_no_instruction_for_it_is_right():
    by_table = numba.njit(framing._crc_of_word_by_table)

    for word in np.random.default_rng(0).integers(0, 2**64, 20, np.uint64):
        assert by_table(np.uint64(0xFFFFFFFF), word) ^ 0xFFFFFFFF == crc32c(word.tobytes())


@settings(max_examples=300)
@given(features=FEATURES, appended=FEATURES)
def test_values_are_those_that_protobuf_finds(features, appended):
    payload = serialised(features) + serialised(appended)
    data, expected = as_array(payload), parse_features(payload).get("key", [])

    for kind, field in (bytes, parsing.BYTES_LIST), (int, parsing.INT64_LIST):
        spans, _ = parsing.find_values(data, np.array([[0, len(data)]]), KEY, field)
        if [type(value) for value in expected] != [kind]:
            assert spans[0, 0] in (parsing.ABSENT, parsing.NOT_SINGLE)
        elif kind is bytes:
            assert [payload[slice(*spans[0])]] == expected
        else:
            assert parsing.integers_at(data, spans).tolist() == expected


def test_an_integer_need_not_be_packed():
    data = as_array(b"\x0a\x0e\x0a\x0c\x0a\x03key\x12\x05\x1a\x03\x08\x81\x01")

    spans, _ = parsing.find_values(data, np.array([[0, len(data)]]), KEY, parsing.INT64_LIST)

    assert parsing.integers_at(data, spans).tolist() == parse_features(bytes(data))["key"] == [129]


@settings(max_examples=300)
@given(
    original=FEATURES.map(serialised)
    | st.sampled_from([encoded(pixels_of(0, 0), kind)[:200] for kind in ("jpeg", "png")]),
    damage=st.lists(st.tuples(st.integers(0, 199), st.integers(0, 255)), max_size=4),
    length=st.integers(0, 400),
)
def test_no_parser_looks_outside_damaged_bytes(original, damage, length):
    contents = bytearray(original[:length])
    for at, byte in damage:
        contents[at : at + 1] = bytes([byte])
    whole, results = np.array([[32, 32 + len(contents)]]), []

    for around in (b"\0", b"\xff", b"\x0a"):
        data = as_array(around * 32 + contents + around * 32)
        spans, _ = parsing.find_values(data, whole, KEY, parsing.BYTES_LIST)
        assert spans[0, 0] < 0 or 32 <= spans[0, 0] <= spans[0, 1] <= whole[0, 1]
        headers = read_headers(data, whole)
        results.append((spans.tolist(), find_pngs(data, headers).tolist(), headers.tobytes()))

    assert results[0] == results[1] == results[2]


def converted(levels, dtype, normalize=None):
    dtype, floats, canvas = np.dtype(dtype), np.empty(levels.shape, dtype), Canvas(levels.shape)
    parameters = gains_and_offsets(normalization_of(normalize, dtype, 3))
    canvas.add(conversion(dtype), canvas.every_row, *parameters)
    run(canvas.program(), levels, floats.view(np.uint8).reshape(1, -1))
    return floats


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_every_level_is_scaled_to_the_nearest_float(dtype):
    levels = np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 4, 64, 3)
    normalized = (levels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]

    assert converted(levels, dtype).tobytes() == (levels / np.float32(255)).astype(dtype).tobytes()
    errors = converted(levels, dtype, "imagenet").astype(float) / normalized - 1
    assert np.abs(errors).max() < float(ml_dtypes.finfo(dtype).eps) * 0.6
