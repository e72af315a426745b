"""Chooses a back end, and starts it. Only the one that is chosen is imported."""

import os
import sys
from dataclasses import dataclass

from tfrecord_kit.common.machine import require_jax, require_tensorflow
from tfrecord_kit.errors import OptionError, option
from trainers.backends.accelerators import accelerator_only_jax_has, is_installed
from trainers.backends.interface import Backend
from trainers.backends.tensorflow.environment import prepare_environment
from trainers.options import BACKENDS, Hardware


@dataclass(frozen=True)
class Choice:
    name: str
    reason: str | None = None  # TensorFlow is the default, and needs none.


def choose_backend(hardware: Hardware) -> Choice:
    """The back end to use. It imports neither: the first to touch a TPU keeps it from the other."""
    wanted = _preferred(hardware)
    loaded = sys.modules["keras"].config.backend() if "keras" in sys.modules else wanted.name
    if loaded == wanted.name or not is_installed(wanted.name):
        return wanted
    if hardware.backend or loaded not in BACKENDS:
        raise OptionError(
            f"Keras is already loaded on {loaded}, and can't change to {wanted.name}. "
            f"Set KERAS_BACKEND={wanted.name} before you import Keras, in a new process."
        )
    return Choice(loaded, "Keras is already loaded on it")


def prepare_backend(hardware: Hardware, purpose: str) -> str:
    """Sets the environment and returns the back end's name. Call it before Keras is imported."""
    name = choose_backend(hardware).name
    (require_jax if name == "jax" else require_tensorflow)(purpose)
    if name == "tensorflow":
        prepare_environment(hardware.tpu)
    if "keras" not in sys.modules:
        os.environ["KERAS_BACKEND"] = name
    return name


def prepare_default_backend() -> None:
    """Sets the environment, for a program that imports Keras or TensorFlow itself."""
    if os.environ.setdefault("KERAS_BACKEND", _preferred(Hardware()).name) == "tensorflow":
        prepare_environment()


def start_backend(hardware: Hardware, *, alone: bool = False) -> Backend:
    """The chosen back end, on its devices. `alone` is for work that processes can't share."""
    if alone and hardware.strategy == "multi-worker":
        raise OptionError(
            f"This runs in one process. Leave {option('strategy', 'multi-worker')} out."
        )
    if choose_backend(hardware).name == "jax":
        from trainers.backends.jax import backend, devices

        return backend.JaxBackend(devices.start_devices(hardware, alone=alone))
    from trainers.backends.tensorflow.backend import TensorFlowBackend
    from trainers.backends.tensorflow.devices import start_devices

    return TensorFlowBackend(start_devices(hardware, alone=alone))


def introduction(hardware: Hardware, backend: Backend) -> list[str]:
    """What a run says first."""
    choice = choose_backend(hardware)
    why = [f"Back end: {choice.name}, because {choice.reason}."] if choice.reason else []
    return [*why, f"Strategy: {backend.devices.describe()}."]


def _preferred(hardware: Hardware) -> Choice:
    if hardware.backend:
        return Choice(hardware.backend)
    if not is_installed("jax"):
        return Choice("tensorflow")
    if not is_installed("tensorflow"):
        return Choice("jax", "TensorFlow isn't installed")
    is_elsewhere = hardware.cpu_replicas or hardware.names_a_remote_tpu
    if not is_elsewhere and (kind := accelerator_only_jax_has()):
        return Choice("jax", f"it can use this machine's {kind}, and this TensorFlow can't")
    return Choice("tensorflow")
