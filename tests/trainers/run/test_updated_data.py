import os
import re

import numpy as np
import pytest

from tests.support.sharding import make_classes
from tests.support.training import save_backbone, stored_arrays, stored_state, train_tiny
from trainers.errors import RunError

pytestmark = pytest.mark.usefixtures("no_pictures")


@pytest.fixture
def update(tmp_path):
    pytest.importorskip("apache_beam")
    from pipelines import shard_images

    def update(**counts):
        src = make_classes(tmp_path / "photos", **counts)
        return shard_images(src, tmp_path / "data", resize=8, update=True).dest

    return update


@pytest.mark.parametrize("model", ["dense", "finetune"])
def test_a_run_is_told_what_changed_and_can_go_on_from_its_weights(tmp_path, update, model):
    options = {"model": model, "epochs": 1, "image_size": 8}
    if model == "finetune":
        save_backbone(tmp_path / "backbone.keras")
        options["backbone"] = tmp_path / "backbone.keras"
    train_tiny(update(cats=4, dogs=4), tmp_path / "run", **options)
    data = update(ants=2)

    with pytest.raises(RunError, match=r"2 images added, 0 removed.*1 new class \(ants\)") as told:
        train_tiny(data, tmp_path / "run", **options)
    weights = re.search(r'weights="(.+)"', str(told.value))[1]
    train_tiny(data, tmp_path / "next", weights=weights, lr=1e-9, **options)

    before, after = stored_arrays(tmp_path / "run"), stored_arrays(tmp_path / "next")
    kernels = [name for name in before if name.startswith("model/") and before[name].ndim > 1]
    assert (before[kernels[-1]].shape[-1], after[kernels[-1]].shape[-1]) == (2, 3)
    for name in kernels:
        kept = after[name][..., : before[name].shape[-1]]
        np.testing.assert_allclose(kept, before[name], atol=1e-6)


def test_a_run_resumes_if_an_update_changed_no_example(tmp_path, update):
    train_tiny(update(cats=4, dogs=4), tmp_path / "run", epochs=1)
    build = stored_state(tmp_path / "run")["settings"]["data_build"]
    os.utime(tmp_path / "photos/cats/0.jpg", (0, 0))

    train_tiny(update(), tmp_path / "run", epochs=2)

    state = stored_state(tmp_path / "run")
    assert state["step"] == 2
    assert state["settings"]["data_build"] != build


def test_the_weights_of_other_classes_are_refused(tmp_path, update, finished):
    with pytest.raises(RunError, match="its run had other classes"):
        train_tiny(update(cats=4, dogs=4), tmp_path / "run", weights=finished[0] / "checkpoint.zip")
