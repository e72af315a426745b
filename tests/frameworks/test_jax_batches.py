"""`to_jax`, in one process with several devices, and in two real processes."""

import subprocess
import sys
from itertools import islice

import numpy as np
import pytest

from tests.frameworks.support import TRAIN_IDS, VALIDATION_IDS, joined, run_two
from tfrecord_kit import Host, Shuffle, TfrecordKitError
from tfrecord_kit.frameworks import to_jax

jax = pytest.importorskip("jax")
Spec = jax.sharding.PartitionSpec


def sharded(*spec):
    mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (4, 2)), ("data", "model"))
    return jax.sharding.NamedSharding(mesh, Spec(*spec))


def assert_same(given, arrays, steps):
    # All are taken first, so that memory which was used again would show.
    given, expected = list(islice(given, steps)), list(islice(arrays, steps))
    assert len(given) == steps
    for batch, expected_batch in zip(given, expected, strict=True):
        for member, expected_member in zip(batch, expected_batch, strict=True):
            np.testing.assert_array_equal(np.asarray(member), expected_member, strict=True)


@pytest.mark.parametrize(
    ("spec", "images_on_a_device"),
    [
        ([("data", "model")], (1, 16, 16, 3)),
        (["data"], (2, 16, 16, 3)),
        (["data", "model"], (2, 8, 16, 3)),
        ([None, None, "data"], (8, 16, 4, 3)),
        ([], (8, 16, 16, 3)),
    ],
)
def test_every_member_follows_the_first_axis_of_the_sharding(data, spec, images_on_a_device):
    arrays = data.eval_arrays(batch_size=8, with_ids=True)

    batches = to_jax(arrays, sharded(*spec))

    images, labels, weights, ids = next(iter(batches))
    assert images.sharding == sharded(*spec)
    assert images.addressable_data(0).shape == images_on_a_device
    assert labels.addressable_data(0).shape == images_on_a_device[:1]
    assert weights.sharding == labels.sharding
    assert isinstance(ids, np.ndarray)
    assert len(batches) == len(list(batches)) == 3
    assert_same(batches, arrays, 3)


def test_by_default_all_devices_share_the_batch(data):
    options = {"batch_size": 16, "augment": ["flip", "mixup"], "dtype": jax.numpy.bfloat16}
    arrays = data.train_arrays(**options)

    images, labels = next(iter(to_jax(arrays)))

    assert (images.addressable_data(7).shape[0], labels.addressable_data(7).shape) == (2, (2, 3))
    assert_same(to_jax(arrays), data.train_arrays(start_step=1, **options), 30)


def test_a_new_iterator_goes_on_though_the_last_one_read_ahead(data):
    arrays = data.train_arrays(batch_size=8)
    batches = to_jax(arrays)

    in_turn = [*islice(batches, 2), *islice(batches, 3), *islice(to_jax(arrays), 2)]

    assert_same(in_turn, data.train_arrays(batch_size=8), 7)


def test_one_device_may_take_a_hosts_share(data):
    arrays, alone = (data.train_arrays(batch_size=6, host=Host(index=1, count=2)) for _ in range(2))

    batches = to_jax(arrays, jax.device_put(0, jax.devices()[3]).sharding)

    given = list(islice(batches, 3))
    assert [member.devices() for member in given[0]] == [{jax.devices()[3]}] * 2
    assert_same(given, alone, 3)


def test_a_dropped_iterator_leaves_no_thread(data, new_threads):
    batches = iter(to_jax(data.train_arrays(batch_size=8)))
    next(batches)
    assert new_threads()

    del batches

    assert not new_threads()


_LEAVE_ITERATORS_OPEN = """
import sys, jax
from tfrecord_kit import frameworks, open_dataset

data = open_dataset(sys.argv[1])
train, validation = data.train_arrays(batch_size=2), data.eval_arrays(batch_size=2)
iterators = [iter(train), iter(validation), iter(frameworks.to_jax(train))]
step = jax.jit(lambda images: images + 1)  # JAX keeps it, and so these globals, to the very end.
for iterator in iterators:
    step(next(iterator)[0])
"""


def test_a_script_that_leaves_its_iterators_open_ends_in_silence(folder):
    command = [sys.executable, "-c", _LEAVE_ITERATORS_OPEN, folder]

    assert subprocess.check_output(command, stderr=subprocess.STDOUT, text=True) == ""


def test_a_sharding_that_cant_be_used_is_refused_at_once(data):
    with pytest.raises(TfrecordKitError, match=r"can't divide batches of shape \(6, 16, 16, 3\)"):
        to_jax(data.train_arrays(batch_size=6), sharded("data"))
    with pytest.raises(TfrecordKitError, match="must be a NamedSharding"):
        to_jax(data.train_arrays(batch_size=8), Spec("data"))


@pytest.mark.parametrize(
    ("starts", "indexes", "count"),
    [
        ([(4,), (0,), (4,), (0,)], [1, 0, 1, 0], 2),
        ([(0, 4), (2, 6)], [0, 1], 2),
        ([(0, 2), (2, 4), (0, 4)], [0, 0, 0], 1),
        ([(0, 2, 4), (6,)], [0, 0], 1),
    ],
    ids=["pairs of replicas", "interleaved", "overlapping", "uneven"],
)
def test_processes_that_hold_the_same_rows_are_one_host(starts, indexes, count):
    from tfrecord_kit.frameworks.jax_batches import host_holding

    hosts = [host_holding(dict(enumerate(starts)), process) for process in range(len(starts))]

    assert hosts == [Host(index=index, count=count) for index in indexes]


@pytest.fixture(scope="module")
def reports(folder, tmp_path_factory, free_address):
    return run_two("jax_process.py", folder, free_address(), out=tmp_path_factory.mktemp("reports"))


def assembled(reports, case):
    """The global batches. Where both processes hold a row, they must agree on it."""
    batches = []
    for one, other in zip(reports[0][case], reports[1][case], strict=True):
        assert one["shape"] == other["shape"] == [8, 2, 2, 3]
        members = list(zip(one["members"], other["members"], strict=True))
        assert all(a | b == b | a for a, b in members)
        batches.append([[(a | b)[str(row)] for row in range(8)] for a, b in members])
    return batches


def ids_read(reports, case):
    return joined(*([step["ids"] for step in report[case]] for report in reports))


@pytest.mark.parametrize(
    ("case", "rows", "readers"),
    [
        ("default", [0, 1, 2, 3, 4, 5, 6, 7], 1),
        ("reversed", [0, 1, 2, 3, 4, 5, 6, 7], 1),
        ("partial", [0, 1, 2, 3, 4, 5, 6, 7], 1),
        ("interleaved", [0, 1, 4, 5, 2, 3, 6, 7], 1),
        ("swapped", [4, 5, 6, 7, 0, 1, 2, 3], 1),
        ("replicas", [0, 1, 2, 3, 4, 5, 6, 7], 2),
        ("replicated", [0, 1, 2, 3, 4, 5, 6, 7], 2),
        ("whole batch given", [0, 1, 2, 3, 4, 5, 6, 7], 2),
    ],
)
def test_two_processes_see_each_example_once_in_an_epoch(data, reports, case, rows, readers):
    alone = data.train_arrays(
        batch_size=8, image_size=2, augment="flip", shuffle=Shuffle(streams=2)
    )

    assert assembled(reports, case) == [
        [member[rows].reshape(8, -1).tolist() for member in batch] for batch in islice(alone, 6)
    ]
    assert sorted(ids_read(reports, case)) == sorted(TRAIN_IDS * readers)


def test_two_processes_score_each_validation_example_once(reports):
    weights = [weights for _, _, weights in assembled(reports, "validation")]

    assert np.sum(weights) == len(VALIDATION_IDS)
    assert sorted(filter(None, ids_read(reports, "validation"))) == VALIDATION_IDS


def test_two_processes_resume_in_the_middle_of_an_epoch(reports):
    assert assembled(reports, "resumed") == assembled(reports, "default")[2:]


def test_a_look_by_one_process_leaves_its_replica_the_same_rows(reports):
    assert [r["replicas after a look"] for r in reports] == [r["replicas"] for r in reports]


def test_replicas_may_not_be_given_different_hosts(reports):
    assert all("Leave out host=" in report["replicas given hosts"] for report in reports)
