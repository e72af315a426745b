"""`to_torch`, with any number of workers, and in two real ranks."""

import os
import socket
import threading
from itertools import islice
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock

from tests.frameworks.support import TRAIN_IDS, VALIDATION_IDS, joined, run_two
from tests.support.checking import damage_record, labelled, shards_of, write_records
from tests.support.datasets import write_dataset
from tfrecord_kit import Shuffle, TfrecordKitError, open_dataset
from tfrecord_kit.augment import ExampleStep
from tfrecord_kit.frameworks import to_torch
from tfrecord_kit.reading.native import decoding

torch = pytest.importorskip("torch")
stateful_dataloader = pytest.importorskip("torchdata.stateful_dataloader")
pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker processes in total|set_vital)")


def loader(arrays, workers, kind=torch.utils.data.DataLoader, **options):
    forking = {"multiprocessing_context": "fork", "timeout": 120} if workers else {}
    return kind(to_torch(arrays), batch_size=None, num_workers=workers, **forking, **options)


def stateful(arrays, workers, **options):
    return loader(arrays, workers, stateful_dataloader.StatefulDataLoader, **options)


def assert_same(tensors, arrays):
    tensors, arrays = list(tensors), list(arrays)
    assert len(tensors) == len(arrays) > 0
    for (images, *others), expected in zip(tensors, arrays, strict=True):
        for member, array in zip([images.permute(0, 2, 3, 1), *others], expected, strict=True):
            np.testing.assert_array_equal(np.asarray(member), array)


IN_TURNS = {"collate_fn": list}  # Any code of the user's makes the workers take turns.


@pytest.mark.parametrize(("workers", "more"), [(0, {}), (1, {}), (3, {}), (3, IN_TURNS)])
def test_any_number_of_workers_gives_the_same_batches(data, workers, more):
    options = {"augment": ["random_resized_crop", "flip"], "start_step": 2, "with_ids": True}
    train, alone = (data.train_arrays(batch_size=5, **options) for _ in range(2))
    expected = list(islice(alone, 25))  # First, so that the workers inherit the kernels.
    validation = data.eval_arrays(batch_size=12, with_ids=True)

    assert_same(islice(loader(train, workers, **more), 25), expected)
    assert_same(loader(validation, workers, **more), validation)
    assert len(loader(validation, workers)) == 2


@pytest.mark.parametrize("options", [{}, {"persistent_workers": True}, IN_TURNS])
def test_each_pass_of_workers_goes_on_in_order(data, options):
    def ids_of(batches, count):
        return [tuple(batch[-1]) for batch in islice(batches, count)]

    arrays, again = (data.train_arrays(batch_size=6, with_ids=True) for _ in range(2))
    unbroken, batches, reached = ids_of(again, 80), loader(arrays, 2, **options), 0

    for source in (batches, batches, arrays, batches, loader(arrays, 3), loader(arrays, 0)):
        torch.manual_seed(0)  # So that the workers' seeds don't tell the passes apart.
        ids = ids_of(source, 5)
        start = unbroken.index(ids[0])
        assert reached <= start <= reached + 6  # Each worker fetches two batches ahead.
        assert ids == unbroken[start : start + 5]
        reached = start + 5


def worker(number, seed=0):
    return SimpleNamespace(id=number, seed=seed + number, num_workers=2)


def test_workers_agree_on_their_start_though_the_last_pass_moves_on_meanwhile():
    from tfrecord_kit.frameworks.torch_workers import WorkerSteps

    starts = []
    late = threading.Thread(target=lambda: starts.append(steps.join(worker(1))))

    class Overtaken(WorkerSteps):
        def furthest(self):
            step = super().furthest()
            if late.ident is None:
                self.note(worker(1), step + 1)
                late.start()
                late.join(0.05)  # Its chance to get ahead, which it must not be able to take.
            return step

    steps = Overtaken(7)
    starts.append(steps.join(worker(0)))
    late.join()

    assert starts == [7, 7]


def test_workers_agree_on_their_start_though_another_loaders_came_between():
    from tfrecord_kit.frameworks.torch_workers import WorkerSteps

    steps, starts = WorkerSteps(0), []
    for fetched, (number, seed) in enumerate([(0, 10), (0, 20), (1, 20), (1, 10), (1, 10)], 1):
        starts.append(steps.join(worker(number, seed)))
        steps.note(worker(number), fetched)

    assert starts == [0, 1, 1, 0, 4]


def test_persistent_workers_give_every_epoch_whole(data):
    arrays = data.eval_arrays(batch_size=4, cache="decoded")
    batches = loader(arrays, 2, persistent_workers=True)

    assert_same([*batches, *batches], [*arrays, *arrays])


def test_workers_share_records_that_nobody_has_counted(tmp_path):
    data = open_dataset(write_records(tmp_path / "train.tfrec", labelled(range(11)), "gzip"))
    train, alone = (data.train_arrays(batch_size=2) for _ in range(2))
    evaluation = data.eval_arrays("train", batch_size=2)

    assert_same(islice(loader(train, 2), 15), islice(alone, 15))
    assert_same(loader(evaluation, 2), evaluation)


@pytest.mark.parametrize(
    ("more", "augment", "decoded"),
    [({}, [], [48]), (IN_TURNS, [], [16] * 3), ({}, [ExampleStep(lambda x, _: x)], [16] * 3)],
)
def test_one_worker_reads_unless_they_run_python(
    data, tmp_path, monkeypatch, more, augment, decoded
):
    arrays = data.eval_arrays("train", batch_size=2, parallelism=len(decoded), augment=augment)
    decode = decoding.NativeDecoder.decode

    def noted(self, stored, first, images, *args):
        with (tmp_path / f"{os.getpid()}-{threading.get_native_id()}").open("a") as notes:
            notes.write("x" * len(images))
        decode(self, stored, first, images, *args)

    monkeypatch.setattr(decoding.NativeDecoder, "decode", noted)

    list(loader(arrays, 3, **more))

    counts = [len(notes.read_text()) for notes in tmp_path.iterdir()]
    assert [count for count in counts if count > 2] == decoded  # An ExampleStep is tried first.


def test_a_workers_memory_is_used_again_only_once_no_view_of_it_is_held():
    from tfrecord_kit.frameworks.torch_handover import Handover

    def received(value):
        loans.append(handover.lend(torch.full((2, 4, 4, 3), value).movedim(-1, -3)))
        rebuild, arguments = loans[-1].__reduce__()
        return rebuild(*arguments)

    handover, loans = Handover(), []
    view = received(0)[1:, ::2]
    others = [received(value).sum().item() for value in (1, 2, 3)]

    assert (view.sum().item(), others) == (0, [96, 192, 288])
    assert len({id(loan.buffer) for loan in loans}) == 2
    assert received(4).is_contiguous(memory_format=torch.channels_last)


def test_a_worker_may_be_forked_while_another_reader_decodes(data):
    arrays = data.eval_arrays(batch_size=8, image_size=12)

    with decoding._DECODING.holding(2**40):
        tensors = list(loader(arrays, 1))

    assert_same(tensors, arrays)


def test_a_worker_may_be_forked_while_another_reader_loads_a_kernel(data):
    arrays, loading = data.eval_arrays(batch_size=8), threading.Event()

    def load_slowly():
        with global_compiler_lock:
            loading.set()
            threading.Event().wait(0.5)

    threading.Thread(target=load_slowly).start()
    loading.wait()
    tensors = list(loader(arrays, 1, worker_init_fn=lambda _: numba.njit(lambda: 1)()))

    assert_same(tensors, arrays)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float16", "bfloat16"])
def test_tensors_have_pytorchs_shapes_and_types(data, dtype):
    arrays = data.eval_arrays(batch_size=4, image_size=(8, 12), dtype=getattr(torch, dtype))

    images, labels, weights = next(iter(to_torch(arrays)))

    assert (images.shape, images.dtype) == ((4, 3, 8, 12), getattr(torch, dtype))
    assert images.is_contiguous(memory_format=torch.channels_last)
    assert (labels.dtype, weights.dtype) == (torch.int64, torch.float32)
    expected = next(iter(arrays))[0].astype(np.float32)
    np.testing.assert_array_equal(images.float().permute(0, 2, 3, 1), expected)


def test_mixed_labels_stay_floats_and_training_has_no_length(data):
    batches = to_torch(data.train_arrays(batch_size=4, augment="mixup"))

    _, labels = next(iter(batches))

    assert (labels.shape, labels.dtype) == ((4, 3), torch.float32)
    assert not hasattr(batches, "__len__")


@pytest.mark.parametrize(
    ("workers", "taken", "before", "after"),
    [(0, 3, {}, {}), (2, 1, {}, {}), (3, 4, {}, IN_TURNS), (3, 4, IN_TURNS, {})],
)
def test_a_stateful_loader_resumes_where_it_stopped(data, workers, taken, before, after):
    first = stateful(
        data.train_arrays(batch_size=4, augment="flip", start_step=5), workers, **before
    )
    list(islice(first, taken))
    # The state holds the step, so the start_step of the second run doesn't count.
    second = stateful(
        data.train_arrays(batch_size=4, augment="flip", start_step=20), workers, **after
    )

    second.load_state_dict(first.state_dict())

    unbroken = data.train_arrays(batch_size=4, augment="flip", start_step=5)
    assert_same(islice(second, 7), islice(unbroken, taken, taken + 7))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_resumed_evaluation_ends_its_pass_and_then_starts_again(data, workers):
    arrays = data.eval_arrays(batch_size=4)
    first, second = stateful(arrays, workers), stateful(arrays, workers)
    list(islice(first, 3))

    second.load_state_dict(first.state_dict())

    assert_same([*second, *second], [*islice(arrays, 3, None), *arrays])


@pytest.mark.parametrize(
    ("other", "difference"),
    [
        ({"seed": 2}, "seed=2"),
        ({"shuffle": Shuffle(window_bytes=4000)}, "window_bytes=4000"),
        ({"shuffle": Shuffle(block_bytes=777)}, "block_bytes=777"),
    ],
)
def test_the_state_of_another_order_is_refused(data, other, difference):
    first, second = (stateful(data.train_arrays(batch_size=4, **o), 0) for o in ({}, other))
    next(iter(first))
    second.load_state_dict(first.state_dict())

    with pytest.raises(TfrecordKitError, match=rf"saved with .*seed=0.* have .*{difference}"):
        next(iter(second))


def test_damage_that_a_worker_meets_is_our_error_with_its_place(tmp_path):
    arrays = open_dataset(write_dataset(tmp_path)).eval_arrays("train", batch_size=4)
    damage_record(shard := shards_of(tmp_path)[1], 7)

    with pytest.raises(TfrecordKitError, match=f"{shard}: record 7 at byte"):
        list(loader(arrays, 1))


@pytest.fixture(scope="module")
def reports(folder, tmp_path_factory):
    out, loopback = tmp_path_factory.mktemp("reports"), socket.if_indextoname(1)
    env = {"GLOO_SOCKET_IFNAME": loopback}
    return run_two("torch_rank.py", folder, out / "meeting", out=out, env=env)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_two_ranks_with_two_workers_see_each_example_once_in_an_epoch(reports, start_method):
    assert sorted(joined(*(report[start_method] for report in reports))) == TRAIN_IDS
    assert all(report[start_method] == report["fork"] for report in reports)


def test_two_ranks_score_each_validation_example_once(reports):
    ids = joined(*(report["validation"] for report in reports))

    assert sorted(filter(None, ids)) == VALIDATION_IDS
    assert [(report["length"], report["scored"]) for report in reports] == [(3, 21)] * 2


def test_two_ranks_resume_in_the_middle_of_an_epoch(reports):
    assert [report["resumed"] for report in reports] == [report["fork"] for report in reports]


def test_spawned_workers_go_on(reports):
    for report in reports:
        assert not any(ids in report["spawn"] for ids in report["spawned again"])


def test_ranks_that_read_the_same_rows_stay_level_or_stop(reports):
    assert reports[0]["replica"] == reports[1]["replica"]
    assert all("must read the same rows" in report["replica's workers"] for report in reports)


def test_a_host_that_was_given_counts_over_the_rank(reports):
    for report in reports:
        assert sorted(filter(None, joined(report["host given"]))) == VALIDATION_IDS
