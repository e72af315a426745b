"""The order's arithmetic, on layouts far larger than a test could write."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfrecord_kit import Shuffle
from tfrecord_kit.format.index import BlockCutter
from tfrecord_kit.reading.native.kernels.philox import permutation
from tfrecord_kit.reading.order.blocks import BlockMap, Runs
from tfrecord_kit.reading.order.epochs import EpochOrder, OrderOps


def make_layout(record_sizes_by_shard, block_bytes, is_remote=False):
    rows = []
    for shard, sizes in enumerate(record_sizes_by_shard):
        cutter = BlockCutter(block_bytes)
        for size in sizes:
            cutter.add(size)
        ends = [*(offset for offset, _ in cutter.blocks[1:]), cutter.num_bytes]
        rows += [(shard, o, n, end - o) for (o, n), end in zip(cutter.blocks, ends, strict=False)]
    shards, offsets, counts, sizes = np.array(rows).T
    blocks = Runs(shards=shards, counts=counts, sizes=sizes.astype(float))
    return BlockMap(shards=(), blocks=blocks, offsets=offsets, indexed=True, is_remote=is_remote)


def make_order(layout, shuffle, seed=0):
    resolved = layout.resolve(shuffle, 1)
    runs = layout.runs(resolved.block_bytes)
    return EpochOrder(
        runs,
        OrderOps(np, permutation),
        window_bytes=resolved.window_bytes,
        streams=resolved.streams,
        seed=seed,
    )


def records_of(window):
    pieces = zip(window.firsts, window.counts, strict=True)
    return [record for first, count in pieces for record in range(first, first + count)]


@settings(max_examples=40)
@given(
    shards=st.lists(
        st.tuples(st.integers(0, 40), st.integers(10, 100)), min_size=1, max_size=5
    ).filter(lambda shards: any(count for count, _ in shards)),
    streams=st.integers(1, 6),
    window_bytes=st.integers(800, 6000),
    block_bytes=st.none() | st.integers(50, 2000),
)
def test_shares_are_even_disjoint_and_complete_and_windows_are_bounded(
    shards, streams, window_bytes, block_bytes
):
    sizes = [[size] * count for count, size in shards]
    flat_sizes = np.array([size for shard in sizes for size in shard])
    shuffle = Shuffle(window_bytes=window_bytes, block_bytes=block_bytes, streams=streams)
    order = make_order(make_layout(sizes, 250), shuffle)
    per_epoch = order.windows_per_epoch

    given_so_far = [0] * streams
    for epoch in range(2):
        seen = []
        for stream in range(streams):
            for number in range(epoch * per_epoch, (epoch + 1) * per_epoch):
                window = order.window(stream, number)
                records = records_of(window)
                assert window.position == given_so_far[stream]
                assert flat_sizes[records].sum() <= window_bytes
                given_so_far[stream] += len(records)
                seen += records
        assert sorted(seen) == list(range(len(flat_sizes)))
        assert max(given_so_far) - min(given_so_far) <= 1


@pytest.mark.parametrize("position", [0, 1, 17, 33, 34, 10**9])
def test_the_window_of_any_position_is_found(position):
    order = make_order(make_layout([[50] * 100], 100), Shuffle(window_bytes=400, streams=3))

    window = order.window(1, order.window_at(1, position))

    assert window.position <= position < window.position + len(records_of(window))


@pytest.fixture(scope="module")
def imagenet_sized():
    return [[110_000] * 1000] * 1280


def test_shards_sorted_by_class_still_fill_a_batch_with_many_classes(imagenet_sized):
    order = make_order(make_layout(imagenet_sized, 1_000_000), Shuffle())
    labels = np.arange(1_280_000) // 1280
    true_shuffle = len(set(np.random.default_rng(0).choice(labels, 1024, replace=False)))

    for number in range(5):
        records = np.array(records_of(order.window(0, number)))
        batch = records[permutation(len(records), 0, number)[:1024]]
        assert len(set(labels[batch])) >= 0.3 * true_shuffle


def test_on_gcs_blocks_are_long_runs_that_one_fetch_covers(imagenet_sized):
    layout = make_layout(imagenet_sized[:10], 1_000_000, is_remote=True)

    runs = layout.runs(layout.resolve(Shuffle(), 1).block_bytes)

    assert runs.counts.sum() == 10_000
    assert runs.sizes.min() > 32e6
    assert runs.sizes.max() <= 64 * 2**20
