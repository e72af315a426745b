"""A run of one step, through the same code as `train`, into a folder that is thrown away."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

from tfrecord_kit.checking.adopt import adopt_records
from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.errors import NoRecordsError
from tfrecord_kit.format.example import encode_example
from tfrecord_kit.format.records import frame
from tfrecord_kit.images.shapes import SIDE, draw_shapes
from trainers.backends.interface import Backend
from trainers.inference.prediction_inputs import is_dataset
from trainers.options import TrainOptions
from trainers.planning.labels import check_labels
from trainers.planning.plan import RunPlan
from trainers.planning.planner import make_plan
from trainers.planning.splits import count_examples, known_unlabelled, opened
from trainers.recipes import RECIPES
from trainers.run.reporting import Reporter
from trainers.run.run_folder import RunFolder
from trainers.run.run_state import RunState
from trainers.training import run_plan

_MODEL = "convnet"  # The quickest to compile of those with convolutions.
_SYNTHETIC_IMAGES = 8


def dataset_at(path: str) -> StoredDataset | None:
    """The dataset at the path, or None if it holds something else. Damage is an error."""
    try:
        return opened(path) if is_dataset(path) else None
    except NoRecordsError:
        return None


@contextmanager
def synthetic_dataset(replicas: int) -> Iterator[StoredDataset]:
    records = [
        frame(encode_example(image=jpeg, label=n % 2, id=name, height=SIDE, width=SIDE))
        for n, (name, jpeg) in enumerate(islice(draw_shapes(), _SYNTHETIC_IMAGES))
    ]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "shapes")
        folder.mkdir()
        for split in "train", "validation":
            (folder / f"{split}.tfrecord").write_bytes(b"".join(records * replicas))
        adopt_records(str(folder))
        yield opened(folder)


def plan_one_step(data: StoredDataset, backend: Backend) -> RunPlan:
    """A plan with the recipe's settings, but for those that `train` would refuse."""
    recipe, replicas = RECIPES[_MODEL], backend.devices.replicas
    split = ("train",) if "train" in data.splits else data.splits[:1]
    check_labels(data, split)  # Before the counting, which without a manifest reads everything.
    share = max(1, count_examples(data, split) // replicas)
    too_small = data.usual_size and min(data.usual_size) < recipe.smallest_side
    options = TrainOptions(
        epochs=1,
        steps_per_epoch=1,
        train_split=split,
        batch_size=min(recipe.batch_size(replicas), share * replicas),
        image_size=recipe.smallest_side if too_small else None,
    )
    plan = make_plan(_MODEL, data, options, backend)
    if known_unlabelled(data, plan.settings.val_split):  # One batch might hold nothing to score.
        return replace(plan, settings=replace(plan.settings, val_split=()))
    return plan


def read_a_batch(plan: RunPlan) -> str:
    with plan.backend.faults_explained(plan.data):
        next(iter(plan.feed(0).batches))
    settings, (height, width) = plan.settings, plan.settings.image_size
    steps = ", ".join(map(str, settings.augment))
    return f"{settings.batch_size:,} images at {height}x{width}, with {steps}"


def take_a_step(plan: RunPlan) -> str:
    state, execution = RunState(settings=plan.settings), plan.backend.execution(plan.options)
    with tempfile.TemporaryDirectory() as out, plan.backend.faults_explained(plan.data):
        metrics = run_plan(plan, state, RunFolder(out), execution, Reporter(False), is_dry_run=True)
    how = "{model} in {precision}, with the {engine} engine and the {loop} loop".format(**metrics)
    return f"{how}, to a loss of {metrics['loss']:.3f}"
