"""Augmentation steps survive a run's files, in the newest format and in the older ones."""

import json

import numpy as np
import pytest

from tfrecord_kit import augment
from trainers.errors import RunError
from trainers.run import run_format
from trainers.run.run_state import FinishedRun
from trainers.run.stored_steps import StoredStep


def cutout(images, seed):
    return images


STEPS = {  # By the text that formats 1 and 2 recorded.
    "flip": "flip",
    "Flip(horizontal=True, vertical=True)": augment.Flip(vertical=True),
    "Hue(max_delta=np.float64(0.1))": augment.Hue(max_delta=np.float64(0.1)),
    "Affine(rotation=15.0, shear=0.0, zoom=(1, 1.5), shift=0.1)": augment.Affine(zoom=(1, 1.5)),
    "TrivialAugment()": augment.TrivialAugment(),
    "NumpyStep(cutout)": augment.NumpyStep(cutout),
    "main.<locals>.<lambda>": lambda images, seed: images,
}
STEPS["main.<locals>.<lambda>"].__qualname__ = "main.<locals>.<lambda>"


def loaded(finished, version, **settings):
    keys = json.loads((finished[0] / "run.json").read_text()) | {"format_version": version}
    keys["settings"] |= settings
    return run_format.decode(FinishedRun, json.dumps(keys).encode(), "run.json")


def test_an_older_formats_steps_are_translated_and_then_written_as_data(finished):
    older = loaded(finished, 2, augment=list(STEPS))
    newest = run_format.decode(FinishedRun, run_format.encode(older), "run.json")

    assert (older.format_version, newest.format_version) == (2, 3)
    for run in older, newest:
        assert run.settings.augment == tuple(map(StoredStep.of, STEPS.values()))
        rebuilt = [step.rebuilt() for step in run.settings.augment]
        assert rebuilt == [*list(STEPS.values())[:5], None, None]


def test_a_function_that_is_named_like_a_step_of_ours_resumes_and_is_not_taken_for_it(finished):
    assert loaded(finished, 2, augment=["cutout"]).settings.augment == (StoredStep.of(cutout),)
    assert StoredStep.of(cutout).rebuilt() is None


def test_an_unknown_task_is_damage(finished):
    with pytest.raises(RunError, match=r"damaged.*the task can't be 'ranking'"):
        loaded(finished, 3, task="ranking")


def test_steps_within_steps_are_stored_and_built_again(finished):
    inner = augment.RandomApply(augment.Blur(sigma=(1, 3)), 0.1)
    steps = [augment.RandomApply(["grayscale", inner], 0.8), augment.ExampleStep(cutout)]
    stored = tuple(map(StoredStep.of, steps))

    run = loaded(finished, 3, augment=[vars(step) for step in stored])

    assert run.settings.augment == stored
    assert [step.rebuilt() for step in run.settings.augment] == [steps[0], None]
