import gc
import os
import pickle
import subprocess
import sys
import threading
import weakref

import cv2
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.datasets import write_dataset
from tests.support.reading import all_ids, assert_same_batches, first, ids_in
from tests.support.waiting import LONG, wait_for
from tfrecord_kit import Host, Shuffle, TfrecordKitError, augment, open_dataset
from tfrecord_kit.common.threads import ByteBudget
from tfrecord_kit.reading import plans
from tfrecord_kit.reading.native import decoding, filling, shard_reads, windows, workload
from tfrecord_kit.reading.native.buffers import BufferPool

EVERY_STEP = "random_resized_crop,flip,affine,rand_augment,trivial_augment,erase,hue,mixup,cutmix"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_dataset(
        tmp_path_factory.mktemp("data"), {"train": [25, 0, 18], "validation": [11]}
    )


@pytest.fixture(scope="module")
def data(folder):
    return open_dataset(folder)


@settings(max_examples=25)
@given(
    shards=st.lists(st.integers(0, 30), min_size=1, max_size=5).filter(any),
    count=st.integers(1, 4),
    per_host=st.integers(1, 7),
    cache=st.sampled_from([None, "encoded", "decoded"]),
)
@example(shards=[2], count=4, per_host=3, cache="decoded")
def test_hosts_see_each_example_once(tmp_path_factory, shards, count, per_host, cache):
    folder = tmp_path_factory.mktemp("exact")
    data = open_dataset(write_dataset(folder, {"train": shards}, encoding="raw", size=(8, 8)))
    total, hosts = sum(shards), [Host(index=index, count=count) for index in range(count)]
    options = {"batch_size": count * per_host, "cache": cache, "with_ids": True}
    shuffle, steps = Shuffle(window_bytes=3600), 2 * total // (count * per_host) + 1

    trained = [first(data.train_arrays(host=h, shuffle=shuffle, **options), steps) for h in hosts]
    scored = [list(data.eval_arrays("train", host=host, **options)) for host in hosts]

    in_turn = [id_ for turn in zip(*map(ids_in, trained), strict=True) for id_ in turn]
    assert sorted(in_turn[:total]) == sorted(in_turn[total : 2 * total]) == all_ids("train", total)
    assert [id_ for host in scored for id_ in ids_in(host)] == [f"train/{n}" for n in range(total)]
    assert {len(host) for host in scored} == {data.eval_steps("train", batch_size=count * per_host)}
    for images, _, weights, ids in scored[-1]:
        np.testing.assert_array_equal(weights, ids != b"")
        assert not images[weights == 0].any()


@pytest.mark.parametrize("indexed", [True, False])
def test_no_batch_depends_on_threads_chunks_or_the_length_of_reads(folder, monkeypatch, indexed):
    data = open_dataset(folder if indexed else f"{folder}/*.tfrecord-*")

    def batches(threads):
        options = {"batch_size": 10, "with_ids": True, "parallelism": threads}
        steps = EVERY_STEP if indexed else EVERY_STEP.removesuffix(",mixup,cutmix")
        trained = data.train_arrays(augment=steps, dtype="float32", **options)
        return first(trained, 12) + list(data.eval_arrays("train", **options))

    expected = batches(1)
    monkeypatch.setattr(workload, "_CHUNK_BYTES", 3 * 16 * 16 * 3)
    monkeypatch.setattr(windows, "_EVAL_WINDOW_BYTES", 5000)
    monkeypatch.setattr(shard_reads, "_STREAMED_BYTES", 300)
    monkeypatch.setattr(shard_reads, "_READ_BYTES_ON_DISK", 1)

    assert_same_batches(batches(17), expected)


def test_a_group_is_prepared_ahead_of_its_turn_and_its_fault_waits_for_that(data, monkeypatch):
    prepare, prepared = filling.BatchFiller._prepare, []

    def faulty_from_the_ninth(filler, ordered):
        prepared.append(ordered.indices[0])
        if ordered.indices[0] >= 8:
            raise TfrecordKitError("a later group's fault")
        return prepare(filler, ordered)

    def all_queued_first(fill, chunks, **_options):
        yield from map(fill, first(chunks, 4))

    monkeypatch.setattr(workload, "_GROUP_ROWS", 8)
    monkeypatch.setattr(filling.BatchFiller, "_prepare", faulty_from_the_ninth)
    monkeypatch.setattr(filling, "ordered_map", all_queued_first)
    batches = iter(data.train_arrays(batch_size=4))

    assert [len(next(batches)[0]) for _ in range(2)] == [4, 4]
    assert prepared == [0, 8]
    with pytest.raises(TfrecordKitError, match="a later group's fault"):
        next(batches)


def test_streams_give_the_same_augmented_batches_on_any_number_of_hosts(data):
    def on(count):
        options = {"batch_size": 16, "augment": EVERY_STEP, "shuffle": Shuffle(streams=4)}
        hosts = [
            data.train_arrays(host=Host(index=i, count=count), **options) for i in range(count)
        ]
        steps = first(zip(*hosts, strict=True), 6)
        return [[np.concatenate(parts) for parts in zip(*step, strict=True)] for step in steps]

    assert_same_batches(on(4), on(1))


def test_the_first_iterator_starts_at_start_step_also_after_pickling(data):
    options = {"batch_size": 6, "augment": EVERY_STEP, "shuffle": Shuffle(window_bytes=8000)}
    unbroken = first(data.train_arrays(**options), 40)
    resumed = data.train_arrays(start_step=29, cache="encoded", **options)

    for arrays in (resumed, pickle.loads(pickle.dumps(resumed))):
        assert_same_batches(first(arrays, 10), unbroken[29:39])


@pytest.mark.parametrize("indexed", [True, False])
def test_every_nth_batch_can_be_had_alone(folder, indexed):
    data = open_dataset(folder if indexed else f"{folder}/*.tfrecord-*")
    trained = data.train_arrays(batch_size=4, augment="flip", shuffle=Shuffle(window_bytes=8000))
    scored = data.eval_arrays("train", batch_size=4)
    arrange, weighted = trained.plan.layout.arrange, scored.plan.layout.arrange

    assert_same_batches(first(trained.converted(arrange, 14, 3), 9), first(trained, 41)[14::3])
    assert_same_batches(list(scored.converted(weighted, 1, 3)), list(scored)[1::3])


def test_a_batch_is_never_overwritten_while_even_a_view_of_it_is_held(data):
    batches = iter(data.train_arrays(batch_size=4))
    views = [next(batches)[0][1:, ::2] for _ in range(3)]
    copies = [view.copy() for view in views]

    addresses = {next(batches)[0].ctypes.data for _ in range(200)}

    np.testing.assert_array_equal(views, copies)
    assert len(addresses) < 50  # The memory of those that were dropped is used again.


@pytest.mark.parametrize("kind", ["encoded", "decoded"])
def test_a_cache_reads_the_shards_once(tmp_path, kind):
    data = open_dataset(write_dataset(tmp_path))
    trained = data.train_arrays(batch_size=8, image_size=12, augment="flip", cache=kind)
    scored = data.eval_arrays(batch_size=8, cache=kind)
    expected = first(data.train_arrays(batch_size=8, image_size=12, augment="flip"), 10)[1:]
    expected += list(scored)
    first(trained, 1)

    for shard in tmp_path.glob("*.tfrecord-*"):
        shard.unlink()

    assert_same_batches(first(trained, 9) + list(scored), expected)


def test_a_cache_that_would_not_fit_is_refused(data, monkeypatch):
    monkeypatch.setattr(plans, "available_memory", lambda: 1_000_000)

    for arrays in (data.train_arrays, data.eval_arrays):
        with pytest.raises(TfrecordKitError, match='Try cache="encoded"'):
            arrays(batch_size=8, image_size=512, cache="decoded")


def test_a_bucket_gives_the_batches_that_a_disk_gives(folder, data, gcs):
    remote = open_dataset(gcs.upload(folder, "data"))
    options = {"batch_size": 8, "shuffle": Shuffle(window_bytes=20_000, block_bytes=5000)}

    assert_same_batches(*(first(d.train_arrays(**options), 12) for d in (remote, data)))
    assert_same_batches(*(list(d.eval_arrays("train", batch_size=8)) for d in (remote, data)))


def test_a_users_function_gets_numpy_and_a_seed(data):
    def shift(images, seed):
        assert (type(images), images.shape, seed.dtype) == (np.ndarray, (8, 16, 16, 3), np.int64)
        return images + np.random.default_rng(seed).integers(1, 256, dtype=np.uint8)

    plain, bare, wrapped = (
        np.array([images for images, _ in first(data.train_arrays(batch_size=8, augment=step), 5)])
        for step in (None, shift, augment.NumpyStep(shift))
    )

    np.testing.assert_array_equal(bare, wrapped)
    assert len(np.unique(bare - plain)) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"host": Host(index=0, count=3)}, "3 hosts can't share 8.*9"),
        ({"host": (0, 2)}, r"must be a Host\(index"),
        ({"dtype": "int32"}, "uint8 or a float"),
        ({"augment": lambda images, seed: images / 255}, "must return a uint8 NumPy.*not float64"),
    ],
)
def test_a_wrong_option_is_refused_with_its_fix(data, options, message):
    with pytest.raises(TfrecordKitError, match=message):
        first(data.train_arrays(batch_size=8, **options), 1)


def test_a_host_counts_from_zero():
    with pytest.raises(TfrecordKitError, match="count from 0"):
        Host(index=2, count=2)


def test_large_images_wait_for_room_however_many_threads_there_are(tmp_path, monkeypatch):
    data = open_dataset(write_dataset(tmp_path, {"train": [6]}, encoding="png", size=(100, 100)))
    monkeypatch.setattr(decoding, "_DECODING", ByteBudget(2 * 100 * 100 * 6))
    decode, at_once, seen, have_met = cv2.imdecode, set(), [], threading.Event()

    def counted(*arguments):
        at_once.add(threading.get_ident())
        seen.append(len(at_once))
        if len(at_once) > 1:
            have_met.set()
        assert have_met.wait(LONG)
        threading.Event().wait(0.002)  # Gives a third thread its chance.
        at_once.remove(threading.get_ident())
        return decode(*arguments)

    monkeypatch.setattr(cv2, "imdecode", counted)
    first(data.train_arrays(batch_size=2, image_size=8, parallelism=32), 40)

    assert max(seen) == 2


def test_many_threads_and_large_batches_keep_few_windows_in_memory(data, monkeypatch):
    monkeypatch.setattr(workload, "_RECORD_BYTES_IN_FLIGHT", 4000)
    alive, counts, make = weakref.WeakSet(), [], windows.Records.__init__

    def counted(records, *arguments):
        make(records, *arguments)
        alive.add(records)
        counts.append(len(alive))

    monkeypatch.setattr(windows.Records, "__init__", counted)
    arrays = data.train_arrays(batch_size=99, shuffle=Shuffle(window_bytes=8000), parallelism=64)

    first(arrays, 5)

    assert max(counts) <= 5 < len(counts)


def test_a_dropped_iterator_leaves_no_thread(data, new_threads):
    for arrays in data.train_arrays(batch_size=2), data.eval_arrays("train", batch_size=1):
        iterator = iter(arrays)
        next(iterator)
        assert new_threads()

        del iterator

        assert not new_threads()


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_an_iterator_may_be_collected_on_one_of_its_own_threads(data, new_threads):
    has_begun, dropped, collected = (threading.Event() for _ in range(3))
    calls = iter(range(10**6))

    def collect(images, seed):
        if next(calls) == 1:
            has_begun.set()
            dropped.wait(LONG)
            gc.collect()
            collected.set()
        return images

    cycle = [iter(data.train_arrays(batch_size=2, augment=[collect], parallelism=1))]
    cycle.append(cycle)
    next(cycle[0])
    assert has_begun.wait(LONG)
    del cycle
    dropped.set()

    assert collected.wait(LONG)
    wait_for(lambda: not new_threads())


def test_an_iterator_that_was_interrupted_says_so_instead_of_ending(data):
    def interrupt(images, seed):
        raise KeyboardInterrupt

    iterator = iter(data.train_arrays(batch_size=2, augment=[interrupt]))
    with pytest.raises(KeyboardInterrupt):
        next(iterator)

    with pytest.raises(TfrecordKitError, match=r"stopped by KeyboardInterrupt.*Make a new"):
        next(iterator)


EXITING_SCRIPT = """
import sys, threading
from tfrecord_kit import open_dataset
from tfrecord_kit.common.threads import ordered_map, owns_threads

stop = threading.Event()
start = owns_threads(ordered_map)
stuck = start(lambda n: n and stop.wait(), range(9), threads=1, interrupt=stop.set)
next(stuck)

def train():
    threading.main_thread().join()
    print(len(list(open_dataset(sys.argv[1]).eval_arrays(batch_size=4))))
threading.Thread(target=train).start()
"""


def test_exit_interrupts_work_ahead_but_lets_a_users_thread_read_on(folder):
    command = [sys.executable, "-c", EXITING_SCRIPT, folder]

    assert subprocess.check_output(command, text=True, timeout=LONG) == "3\n"


def test_numpys_integers_are_as_good_as_pythons(data):
    def batches(whole):
        host, shuffle = Host(index=whole(1), count=whole(2)), Shuffle(window_bytes=whole(5000))
        numbers = {"batch_size": 8, "parallelism": 2, "start_step": 10**9, "seed": 3}
        options = {name: whole(number) for name, number in numbers.items()}
        return first(data.train_arrays(host=host, shuffle=shuffle, **options), 2)

    assert_same_batches(batches(np.int32), batches(int))


def test_a_window_may_be_far_larger_than_the_memory_if_the_files_are_not(folder):
    data, shuffle = open_dataset(f"{folder}/*.tfrecord-*"), Shuffle(window_bytes=10**15)

    epoch = first(data.train_arrays(batch_size=43, shuffle=shuffle, with_ids=True), 1)

    assert sorted(ids_in(epoch)) == all_ids("train", 43)


def test_a_subclass_of_a_step_is_that_step(data):
    class Mirror(augment.Flip):
        pass

    ours, theirs = (data.train_arrays(batch_size=8, augment=[step]) for step in ("flip", Mirror()))

    assert_same_batches(first(theirs, 2), first(ours, 2))


INTERRUPTED_SCRIPT = """
import itertools, os, signal, sys, threading, time
from tfrecord_kit import open_dataset
from tfrecord_kit.common import threads

threads._SECONDS_TO_ABANDON = 600  # However busy the machine is.
calls = itertools.count()

def press_ctrl_c(images, seed):
    if next(calls) == 3:
        while sys._current_frames()[threading.main_thread().ident].f_code.co_name != "wait":
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)
    return images

try:
    for _ in open_dataset(sys.argv[1]).train_arrays(batch_size=64, augment=["flip", press_ctrl_c]):
        pass
except KeyboardInterrupt:
    pass
print(threading.active_count(), "tensorflow" in sys.modules)
"""


def test_ctrl_c_ends_every_thread_and_tensorflow_was_never_imported(folder):
    command = [sys.executable, "-c", INTERRUPTED_SCRIPT, folder]

    assert subprocess.check_output(command, text=True, timeout=LONG) == "1 False\n"


def test_dropping_a_batch_runs_no_python_in_which_ctrl_c_would_be_lost():
    pool, events = BufferPool((4,), np.uint8, kept=1), []
    address = (batch := pool.take()).ctypes.data

    sys.setprofile(lambda _frame, event, _argument: events.append(event))
    del batch
    sys.setprofile(None)

    assert "call" not in events
    assert pool.take().ctypes.data == address


WITHOUT_NUMBA_SCRIPT = """
import sys
sys.modules["numba"] = sys.modules["cv2"] = sys.modules["tensorflow"] = None
from tfrecord_kit import augment, frameworks, open_dataset
open_dataset(sys.argv[1]).train_arrays(batch_size=4, augment=augment.RandAugment())
"""


def test_without_numba_the_steps_still_import_and_arrays_name_the_package(folder):
    command = [sys.executable, "-c", WITHOUT_NUMBA_SCRIPT, folder]

    error = subprocess.run(command, capture_output=True, text=True).stderr

    assert "InstallError: The native engine needs numba" in error
    assert "pip install numba" in error


def test_a_kernel_compiles_where_no_cache_can_be_written(tmp_path):
    # Files stand where the folders would go, which stops even root.
    (tmp_path / "__pycache__").touch()
    script = tmp_path / "script.py"
    script.write_text(
        "from tfrecord_kit.common.kernels import kernel\n"
        "@kernel\ndef double(number): return 2 * number\n"
        "print(double(21), double.stats.cache_path)"
    )
    blocked = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(script))

    output = subprocess.check_output([sys.executable, script], env=os.environ | blocked, text=True)

    assert output == "42 None\n"
