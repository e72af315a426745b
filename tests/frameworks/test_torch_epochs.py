"""`torch_loader`, alone and under real Lightning and Accelerate on two ranks."""

import copy
import gc
import socket
import sys
from itertools import islice
from types import SimpleNamespace

import pytest

from tests.frameworks.support import TRAIN_IDS, VALIDATION_IDS, joined, run_two
from tests.support.datasets import write_dataset
from tests.support.reading import all_ids, first, ids_in
from tfrecord_kit import Host, TfrecordKitError, open_dataset
from tfrecord_kit.frameworks import to_torch, torch_loader
from tfrecord_kit.reading.native.arrays import TrainArrays

torch = pytest.importorskip("torch")
OPTIONS = {"batch_size": 8, "with_ids": True}


def steps_of(data, begin, end, rank=None):
    host = None if rank is None else Host(index=rank, count=2)
    arrays = data.train_arrays(start_step=begin, host=host, **OPTIONS)
    return [ids_in([batch]) for batch in first(arrays, end - begin)]


def ids_by_step(batches):
    return [ids_in([batch]) for batch in batches]


def test_each_pass_is_an_epoch_that_goes_on_from_the_last_batch(data):
    loader = torch_loader(data.train_arrays(**OPTIONS))

    passes = [ids_by_step(batches) for batches in (loader, islice(loader, 2), loader)]

    assert isinstance(loader, torch.utils.data.DataLoader)
    assert len(loader) == data.steps_per_epoch(batch_size=8)
    assert passes == [steps_of(data, 0, 6), steps_of(data, 6, 8), steps_of(data, 8, 14)]


def test_whole_passes_share_one_reader_until_the_place_changes(data, monkeypatch, new_threads):
    opened, steps = [], TrainArrays.steps
    monkeypatch.setattr(TrainArrays, "steps", lambda a, n, *_: opened.append(n) or steps(a, n))
    arrays = data.train_arrays(**OPTIONS)
    loader = torch_loader(arrays)

    passes = [ids_by_step(islice(batches, 6)) for batches in (loader, loader, arrays, loader)]
    copied = ids_by_step(copy.deepcopy(loader.dataset))
    del loader
    gc.collect()

    assert (opened, bool(new_threads())) == ([0, 12, 18, 24], False)
    assert joined(*passes, copied) == ids_in(first(data.train_arrays(**OPTIONS), 30))


def test_set_epoch_goes_to_that_epoch_from_anywhere(data):
    loader = torch_loader(data.train_arrays(start_step=4, **OPTIONS))

    for epoch in (3, 3, 0):
        loader.set_epoch(epoch)
        assert ids_by_step(loader) == steps_of(data, 6 * epoch, 6 * epoch + 6)


def test_a_second_trainer_goes_on_though_it_counts_from_epoch_0(data):
    arrays = data.train_arrays(**OPTIONS)
    list(torch_loader(arrays))
    loader = torch_loader(arrays)

    loader.sampler.set_epoch(0)

    assert ids_by_step(loader) == steps_of(data, 6, 12)


def test_ranks_whose_epoch_is_one_batch_go_on(data):
    options = {"batch_size": 48, "with_ids": True, "host": Host(index=0, count=2)}
    loader = torch_loader(data.train_arrays(**options))

    assert ids_in([*loader, *loader, *loader]) == ids_in(first(data.train_arrays(**options), 3))


@pytest.mark.parametrize(
    ("examples", "batch_size", "sizes"),
    [
        (21, 8, [[8, 8, 5]]),
        (3, 8, [[1], [2]]),
        (17, 8, [[4, 3, 1], [4, 4, 1]]),
        (5, 2, [[1, 1], [1, 2]]),
        (13, 12, [[3, 1], [3, 1], [4, 1]]),
    ],
)
def test_ranks_evaluate_each_example_once_with_no_padding(tmp_path, examples, batch_size, sizes):
    data = open_dataset(write_dataset(tmp_path, {"validation": [examples]}))
    hosts = [Host(index=index, count=len(sizes)) for index in range(len(sizes))]
    loaders = [
        torch_loader(data.eval_arrays(batch_size=batch_size, with_ids=True, host=host))
        for host in hosts
    ]

    ranks = [list(loader) for loader in loaders]

    assert [[len(images) for images, _, _ in batches] for batches in ranks] == sizes
    assert [len(loader) for loader in loaders] == [len(own) for own in sizes]
    assert sorted(ids_in(joined(ranks))) == all_ids("validation", examples)


def test_too_few_examples_are_refused(data):
    with pytest.raises(TfrecordKitError, match=r"only 48 examples\. Lower batch_size"):
        torch_loader(data.train_arrays(batch_size=50))
    with pytest.raises(TfrecordKitError, match="22 ranks can't share 21 examples"):
        len(torch_loader(data.eval_arrays(batch_size=22, host=Host(index=0, count=22))))


@pytest.mark.parametrize(("is_spmd", "rank"), [(False, 1), (True, 0)])
def test_the_rank_comes_from_torch_xla_once_its_runtime_runs(data, monkeypatch, is_spmd, rank):
    """A stand-in gives torch_xla's answers, since the real one is tied to a TPU's stack."""
    is_running = False
    runtime = SimpleNamespace()
    internals = SimpleNamespace(_xla_runtime_is_initialized=lambda: is_running)
    monkeypatch.setitem(sys.modules, "torch_xla", SimpleNamespace(runtime=runtime, _XLAC=internals))
    datasets = [wrap(data.train_arrays(**OPTIONS)) for wrap in (to_torch, torch_loader)]
    is_running, runtime.is_spmd = True, lambda: is_spmd
    runtime.global_ordinal, runtime.world_size = lambda: 1, lambda: 1 if is_spmd else 2
    runtime.process_index, runtime.process_count = lambda: 0, lambda: 2

    for dataset in datasets:
        assert ids_by_step(islice(dataset, 2)) == steps_of(data, 0, 2, rank)


@pytest.fixture(scope="module")
def reports(folder, tmp_path_factory, free_address):
    pytest.importorskip("accelerate")
    out = tmp_path_factory.mktemp("reports")
    env = {
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": free_address().split(":")[1],
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
    }
    return run_two("framework_rank.py", folder, out, out=out, env=env)


@pytest.mark.parametrize("framework", ["lightning", "accelerate"])
def test_each_epoch_is_new_and_whole_though_one_rank_had_a_look(reports, framework):
    ranks = [report[framework]["train"] for report in reports]
    epochs = [joined(*(steps[at : at + 6] for steps in ranks)) for at in (0, 6, 12)]

    assert [len(steps) for steps in ranks] == [18, 18]
    assert [sorted(epoch) for epoch in epochs] == [TRAIN_IDS] * 3
    assert len({tuple(epoch) for epoch in epochs}) == 3


@pytest.mark.parametrize("framework", ["lightning", "accelerate"])
def test_validation_is_exact(reports, framework):
    ids = joined(*(report[framework]["validation"] for report in reports))

    assert sorted(ids) == VALIDATION_IDS
    # The labels are 0, 1, 2, 0…
    assert [report[framework]["mean label"] for report in reports] == [pytest.approx(1)] * 2


@pytest.mark.parametrize(
    ("framework", "run", "begin", "end"),
    [
        ("lightning", "resumed in an epoch", 8, 18),
        ("lightning", "resumed after an epoch", 12, 18),
        ("lightning", "own resumed by start_step", 2, 4),
        ("accelerate", "resumed", 8, 14),
        ("accelerate", "resumed by skipping", 8, 18),
        ("accelerate", "resumed by set_epoch", 8, 18),
    ],
)
def test_a_run_resumes_where_it_stopped(data, reports, framework, run, begin, end):
    for rank, report in enumerate(reports):
        assert report[framework][run] == steps_of(data, begin, end, rank)


def test_lightning_predicts_each_example_once(reports):
    assert sorted(joined(*(r["lightning"]["predicted"] for r in reports))) == VALIDATION_IDS


def test_to_torch_goes_on_under_lightning(reports):
    for report in reports:
        steps = report["lightning"]["to_torch"]
        assert len(steps) == len({tuple(ids) for ids in steps}) == 4


def test_to_torch_under_accelerate_stops_and_says_what_to_use(reports):
    assert all("torch_loader(arrays)" in report["accelerate"]["to_torch"] for report in reports)


def test_lightning_resumes_to_torch_only_with_a_state(data, reports):
    for rank, report in enumerate(report["lightning"] for report in reports):
        assert all("start_step=2" in refusal for refusal in report["own resumed"])
        assert report["stateful resumed"][0] in steps_of(data, 1, 3, rank)


def test_accelerates_schedule_lasts_the_epoch_or_is_refused(reports):
    for report in (report["accelerate"] for report in reports):
        assert report["rates"] == pytest.approx([6, 5, 4, 3, 2, 1])
        assert "split_batches=True" in report["rates by default"]
