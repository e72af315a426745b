"""`examples` as a Grain source and as a PyTorch dataset, from a disk and from a bucket."""

from pathlib import Path

import pytest

from tests.frameworks.support import TRAIN_IDS, joined
from tests.support.checking import damage_record, shards_of
from tests.support.datasets import write_dataset
from tfrecord_kit import TfrecordKitError, open_dataset

grain = pytest.importorskip("grain")
torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker processes in total)")


@pytest.fixture(params=["disk", "bucket"])
def examples(request, folder):
    on_disk = request.param == "disk"
    path = folder if on_disk else request.getfixturevalue("gcs").upload(folder, "data")
    return open_dataset(path).examples("train")


def forking_loader(examples, **options):
    return torch.utils.data.DataLoader(
        examples, num_workers=2, multiprocessing_context="fork", timeout=120, **options
    )


def test_pytorch_shuffles_and_batches_them_in_its_workers(examples):
    examples[0]  # The workers are forked from a process that has a connection open.

    batches = list(forking_loader(examples, batch_size=16, shuffle=True))

    assert [batch["image"].shape for batch in batches] == [(16, 16, 16, 3)] * 3
    assert sorted(joined(batch["id"] for batch in batches)) == TRAIN_IDS


@pytest.mark.parametrize(("start", "url"), [("fork", "url"), ("fork", "web_url"), ("spawn", "url")])
def test_workers_read_from_s3_and_from_a_web_server(s3, folder, start, url):
    s3.upload(Path(folder), "data")
    s3.make_public()
    examples = open_dataset(f"{getattr(s3, url)}/data").examples("train")
    examples[0]

    loader = torch.utils.data.DataLoader(
        examples, 16, num_workers=1 if start == "spawn" else 2, multiprocessing_context=start
    )

    assert sorted(joined(batch["id"] for batch in loader)) == TRAIN_IDS


def test_damage_that_a_worker_meets_is_our_error_with_its_place(tmp_path):
    examples = open_dataset(write_dataset(tmp_path)).examples()
    damage_record(shard := shards_of(tmp_path)[1], 7)

    with pytest.raises(TfrecordKitError, match=f"{shard}: record 7 at byte"):
        list(forking_loader(examples))


def grain_loader(examples, workers=0):
    sampler = grain.samplers.IndexSampler(len(examples), shuffle=True, num_epochs=1, seed=0)
    return grain.DataLoader(
        data_source=examples,
        sampler=sampler,
        operations=[grain.transforms.Batch(8)],
        worker_count=workers,
    )


def test_grain_resumes_its_checkpoint_on_the_dataset_opened_anew(examples, folder):
    first = iter(grain_loader(examples))
    begun = [next(first), next(first)]
    second = iter(grain_loader(open_dataset(folder).examples("train")))

    second.set_state(first.get_state())

    assert sorted(joined(batch["id"] for batch in [*begun, *second])) == TRAIN_IDS


def test_grain_sends_them_to_its_worker_process(data):
    from absl import flags

    flags.FLAGS.mark_as_parsed()

    batches = grain_loader(data.examples("train"), workers=1)

    assert sorted(joined(batch["id"] for batch in batches)) == TRAIN_IDS
