"""A checkpoint is one zip file of state.json and NumPy arrays, replaced whole or not at all.

It holds nothing in Keras's or TensorFlow's own formats, so it opens on either back end, in any
version and on any number of replicas. docs/training.md describes it.
"""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import keras
import numpy as np

from tfrecord_kit.errors import option
from tfrecord_kit.storage import storage_for
from trainers.backends.interface import Array, Learner
from trainers.errors import RunError
from trainers.networks.keras_internals import variables_by_role
from trainers.run import run_format
from trainers.run.run_state import RunState, Settings

_STATE = "state.json"


class Snapshot(NamedTuple):
    """A checkpoint's contents, in the host's memory."""

    step: int
    state: bytes
    arrays: dict[str, Array]


def take_snapshot(state: RunState, learner: Learner) -> Snapshot:
    arrays = {name: np.asarray(each.numpy()) for name, each in _variables(learner, state).items()}
    return Snapshot(state.step, run_format.encode(state), arrays)


def save_checkpoint(path: str, snapshot: Snapshot) -> None:
    with storage_for(path).writer(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(_STATE, snapshot.state)
        for name, values in snapshot.arrays.items():
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                raise FloatingPointError(f"{name} is no longer finite")
            with archive.open(name, "w", force_zip64=True) as member:
                np.save(member, values, allow_pickle=False)


def read_state(path: str) -> RunState | None:
    try:
        with _opened(path) as archive:
            return run_format.decode(RunState, archive.read(_STATE), path)
    except FileNotFoundError:
        return None


def restore_checkpoint(path: str, state: RunState, learner: Learner) -> None:
    with _opened(path) as archive:
        if run_format.decode(RunState, archive.read(_STATE), path).step != state.step:
            raise RunError(
                f"{path}: another process is training here. Stop it, or change {option('out')}."
            )
        for name, variable in _variables(learner, state).items():
            with archive.open(name) as member:
                variable.assign(np.lib.format.read_array(member, allow_pickle=False))


def take_weights(path: str, model: keras.Model, settings: Settings) -> None:
    """Loads the weights of another run's checkpoint. Outputs for new classes stay as they are."""

    def mismatch(cause: str) -> RunError:
        return RunError(
            f"{path}: {cause}. Give its run's model and options, or leave out {option('weights')}."
        )

    with _opened(path) as archive:
        classes = run_format.decode(RunState, archive.read(_STATE), path).settings.classes
        if settings.classes[: len(classes)] != classes:
            raise mismatch("its run had other classes than those that this data starts with")
        if sum(name.startswith("model/") for name in archive.namelist()) != len(model.variables):
            raise mismatch("it holds a model with other layers")
        for number, variable in enumerate(model.variables):
            with archive.open(f"model/{number}.npy") as member:
                stored = np.lib.format.read_array(member, allow_pickle=False)
            shape, fresh = tuple(variable.shape), np.asarray(variable.numpy())
            if shape[-1:] == (len(settings.classes),) and stored.shape == (
                *shape[:-1],
                len(classes),
            ):
                stored = np.concatenate([stored, fresh[..., len(classes) :]], axis=-1)
            if stored.shape != shape:
                raise mismatch(f"it has the shape {stored.shape} for {variable.path}, not {shape}")
            variable.assign(stored)


def _variables(learner: Learner, state: RunState) -> dict[str, keras.Variable]:
    """The variables by member name. Keras's own names depend on what else has been built."""
    named = {f"model/{n}.npy": variable for n, variable in enumerate(learner.model.variables)}
    is_adam = state.settings.optimizer is None
    roles = (
        variables_by_role(learner.optimizer) if is_adam else {"own": learner.optimizer.variables}
    )
    for role, variables in roles.items():
        named |= {f"optimizer/{role}/{n}.npy": variable for n, variable in enumerate(variables)}
    return named


@contextmanager
def _opened(path: str) -> Iterator[zipfile.ZipFile]:
    try:
        with storage_for(path).open(path) as stream, zipfile.ZipFile(stream) as archive:
            yield archive
    except (zipfile.BadZipFile, KeyError, ValueError, EOFError, NotImplementedError) as error:
        raise run_format.damaged(path, error) from error
