"""Real DataLoaders. No test depends on what the clock said."""

import dataclasses
import pickle
import random

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch.utils.data import (  # noqa: E402
    ConcatDataset,
    DataLoader,
    Dataset,
    IterableDataset,
    Subset,
    get_worker_info,
)

from tests.profiling.support import evidence_for  # noqa: E402
from tests.support.datasets import write_dataset  # noqa: E402
from tfrecord_kit import frameworks, open_dataset, profile  # noqa: E402
from tfrecord_kit.errors import DataError  # noqa: E402
from tfrecord_kit.profiling.advice.loader_fixes import LoaderFixes  # noqa: E402
from tfrecord_kit.profiling.loaders.clocks import StageTime  # noqa: E402
from tfrecord_kit.profiling.measuring.budget import Budget  # noqa: E402
from tfrecord_kit.profiling.measuring.timings import Pass  # noqa: E402
from tfrecord_kit.profiling.results import Hint  # noqa: E402
from tfrecord_kit.profiling.subjects.torch_loader import TorchLoader  # noqa: E402

pytestmark = [
    pytest.mark.usefixtures("brief"),
    pytest.mark.filterwarnings("ignore:os.fork", "ignore:This DataLoader will create"),
]


class Compose:
    def __init__(self, *transforms):
        self.transforms = list(transforms)

    def __call__(self, image):
        for transform in self.transforms:
            image = transform(image)
        return image


class Flip:
    def __init__(self):
        self.random = random.Random(0)

    def __call__(self, image):
        return image.flip(-1) if self.random.random() < 0.5 else image


def shrink(image):
    return image[:, ::2, ::2]


def pad(image):
    return torch.nn.functional.pad(image, (1, 1, 1, 1))


def to_float(image):
    return image / 255


def centre(image):
    return image - 0.5


class Photos(Dataset):
    def __init__(self, *transforms):
        self.transform, self.seen = Compose(*transforms), []

    def __len__(self):
        return 8

    def __getitem__(self, index):
        self.seen.append(index)
        pixels = np.random.default_rng(index).integers(0, 255, (3, 16, 16), np.uint8)
        return self.transform(torch.from_numpy(pixels)), index


class Stream(IterableDataset):
    share = None

    def __iter__(self):
        assert self.share is not None or get_worker_info() is None
        yield from torch.zeros(8, 3, 8, 8)


def take_share(number):
    dataset = get_worker_info().dataset
    assert isinstance(dataset, Stream)
    dataset.share = number


def stack(examples):
    return {"image": torch.stack([image for image, _ in examples])}


def stage_names(loader):
    return [stage.name for stage in profile(loader, seconds=900, advice=False).stages]


def proposals(subject, *, slow="DataLoader", cause="cpu", cores_in_use=1):
    subject.cuts()[-1].probe.measure(0.01, timeout=900)
    evidence = evidence_for(subject, "DataLoader", cause=cause)
    stages = tuple(dataclasses.replace(stage, name=slow) for stage in evidence.diagnosis.stages)
    diagnosis = dataclasses.replace(
        evidence.diagnosis, bottleneck=slow, stages=stages, cores_in_use=cores_in_use
    )
    return [*subject.proposals(dataclasses.replace(evidence, diagnosis=diagnosis), Budget(900))]


def moves(*transforms):
    offered = proposals(TorchLoader(DataLoader(Photos(*transforms), 4), "loader"))
    return [each.change for each in offered if each.kind != "num_workers"]


@pytest.mark.parametrize(
    "workers", [{}, {"num_workers": 2}, {"num_workers": 1, "persistent_workers": True}]
)
def test_stages_have_the_users_names_and_no_worker_is_left(workers, new_children):
    photos = Photos(Flip(), Compose(shrink, to_float), Flip())
    dataset = Subset(ConcatDataset([photos, Photos(Flip(), shrink, to_float)]), range(12))

    names = stage_names(DataLoader(dataset, 4, collate_fn=stack, **workers))

    assert names[0] == "load(Photos)"
    assert names[1:5] == ["Flip", "shrink", "to_float", "Flip (2)"]
    assert names[5:] == ["collate(stack)", "worker overhead"][: 1 + bool(workers)]
    assert not new_children()


def test_spawned_workers_report_their_stages_and_memory(new_children):
    loader = DataLoader(
        Photos(shrink), 4, num_workers=1, multiprocessing_context="spawn", persistent_workers=True
    )
    subject = TorchLoader(loader, "loader")
    alone = TorchLoader(DataLoader(Photos(), 4), "loader").cuts()[0].probe.measure(0, timeout=900)

    timed = subject.cuts()[0].probe.measure(0.01, timeout=900)

    assert "shrink" in subject._copy.stage_times()
    assert timed.peak_memory > alone.peak_memory + 50e6
    assert not new_children()


def test_an_iterable_dataset_is_set_up_by_its_worker_init_fn():
    loader = DataLoader(Stream(), 4, num_workers=1, worker_init_fn=take_share)

    assert stage_names(loader) == ["load(Stream)", "collate(default_collate)", "worker overhead"]


def test_the_users_loader_dataset_and_random_state_are_left_as_they_were():
    photos = Photos(to_float, Flip(), shrink)
    generator = torch.Generator().manual_seed(1)
    loader = DataLoader(photos, 4, shuffle=True, generator=generator)

    def state():
        states = generator.get_state().tolist(), torch.get_rng_state().tolist(), random.getstate()
        return pickle.dumps(photos), dict(vars(loader)), states

    before = state()
    profile(loader, seconds=900)

    assert state() == before


def test_the_users_persistent_workers_go_on_working(new_children):
    loader = DataLoader(Photos(), 4, num_workers=1, persistent_workers=True)
    assert len(list(loader)) == 2
    workers = new_children()

    stage_names(loader)

    assert new_children() == workers
    assert len(list(loader)) == 2


def test_a_copy_never_closes_the_file_that_it_shares(tmp_path):
    class FromFile(Photos):
        def __del__(self):
            self.file.close()

    photos = FromFile()
    photos.file = (tmp_path / "pixels").open("w")

    stage_names(DataLoader(photos, 4))

    assert not photos.file.closed


def broken(image):
    raise ValueError("no such colour")


def test_a_failure_in_a_worker_is_quoted_with_its_line(new_children):
    with pytest.raises(DataError, match=r"test_data_loader.py:\d+: ValueError: no such colour"):
        profile(DataLoader(Photos(broken), 4, num_workers=1), seconds=900)

    assert not new_children()


def test_a_shrinking_transform_goes_ahead_of_those_that_keep_the_shape():
    assert moves(pad, Flip(), centre, shrink)[0] == "Move shrink ahead of Flip, centre"
    assert moves(shrink, Flip()) == []


def test_a_crop_stays_behind_a_warp_whose_borders_it_cuts_off():
    def rotate(image):
        return image

    def crop(image):
        return image[:, 4:-4, 4:-4]

    assert moves(rotate, Flip(), crop) == ["Move crop ahead of Flip"]
    assert moves(Compose(rotate), crop) == []
    assert moves(rotate, shrink) == ["Move shrink ahead of rotate"]


def test_a_cast_goes_only_as_late_as_gives_the_same_values():
    assert moves(to_float, Flip(), centre) == ["Move to_float after Flip"]
    assert moves(to_float, centre, Flip()) == []


def test_a_move_that_a_transform_refuses_is_shortened():
    def shrink_floats(image):
        return torch.nn.functional.avg_pool2d(image, 2)

    assert "Move shrink_floats ahead of centre" in moves(to_float, centre, shrink_floats)


def test_changes_stack_and_are_not_offered_again():
    subject = TorchLoader(DataLoader(Photos(centre, shrink), 4), "loader")
    move, workers = proposals(subject)
    assert (move.functions, workers.how) == (("shrink", "centre"), "DataLoader(..., num_workers=4)")

    (workers,) = proposals(subject.after(move))
    both = subject.after(workers)

    assert proposals(both) == []
    assert list(both._copy.stage_times())[1:3] == ["shrink", "centre"]


def test_workers_that_wait_are_multiplied_and_those_that_restart_are_kept():
    subject = TorchLoader(DataLoader(Photos(), 4, num_workers=1), "loader")

    (more,) = proposals(subject, cause="storage", cores_in_use=0.5)
    keep, none, _ = proposals(subject, slow="worker overhead", cause="not_parallel")

    assert "num_workers=8" in more.how
    assert keep.kind == "persistent_workers"
    assert none.probe.measure(0.01, timeout=900).images > 0
    assert "num_workers=0" in none.how


def test_the_readers_own_loaders_are_not_told_to_add_workers(tmp_path):
    arrays = open_dataset(write_dataset(tmp_path)).train_arrays(batch_size=4)

    for loader in frameworks.torch_loader(arrays), DataLoader(frameworks.to_torch(arrays), None):
        subject = TorchLoader(loader, "loader")
        assert not subject.notes
        assert not list(LoaderFixes(loader, subject._copy, evidence_for(subject, "all")).propose())
    assert "can't overlap" in TorchLoader(DataLoader(Stream(), 4), "loader").notes[0]


def test_an_iterable_dataset_gets_no_workers_that_might_repeat_its_examples():
    (hint,) = proposals(TorchLoader(DataLoader(Stream(), 4), "loader"), cause="not_parallel")

    assert isinstance(hint, Hint)
    assert "get_worker_info" in hint.text


@pytest.mark.parametrize(
    ("load", "cause"),
    [(StageTime(0.03, 0.002), "storage"), (StageTime(0.03, 0.03), "not_parallel")],
)
def test_the_stages_and_the_workers_overhead_add_up_to_the_whole(load, cause):
    subject = TorchLoader(DataLoader(Photos(), 10, num_workers=2), "loader")
    subject._copy.last_pass = Pass(images=1, seconds=1, cpu_seconds=1, images_per_element=10)
    subject._copy.stage_times = lambda: {"load(Photos)": load, "Flip": StageTime(0.01, 0.01)}
    whole = evidence_for(subject, "DataLoader").diagnosis
    whole = dataclasses.replace(whole, images_per_s=400, cpu_seconds_per_image=0.0045)

    found = subject.with_inner_stages(whole)

    assert (found.bottleneck, found.cause) == ("load(Photos)", cause)
    assert [stage.share for stage in found.stages] == pytest.approx([0.6, 0.2, 0.2])
    assert sum(stage.cpu_ms_per_image for stage in found.stages) == pytest.approx(4.5)
    assert found.stages[-1].images_per_s == pytest.approx(400)


def test_torchvisions_transforms_are_named_and_moved():
    v2 = pytest.importorskip("torchvision.transforms.v2")
    photos = Photos()
    photos.transform = v2.Compose([v2.ColorJitter(0.5), v2.Lambda(centre), v2.Resize(8)])

    move, _ = proposals(TorchLoader(DataLoader(photos, 4), "loader"))

    assert move.change == "Move Resize ahead of ColorJitter, centre"
