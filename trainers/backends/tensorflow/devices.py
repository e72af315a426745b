"""Chooses and starts the distribution strategy, and remembers why."""

from contextlib import suppress
from dataclasses import replace

import tensorflow as tf

from tfrecord_kit.common.text import plural
from tfrecord_kit.errors import option
from trainers.backends.cluster import read_cluster, several_workers
from trainers.backends.interface import Devices
from trainers.backends.tensorflow.tpu import start_tpu, tpu_in_sight
from trainers.errors import DeviceError, first_line
from trainers.options import LOCAL_TPU, Hardware


def start_devices(hardware: Hardware, *, alone: bool = False) -> Devices:
    """Starts the devices. Call it before TensorFlow runs anything, which fixes them."""
    asked = f"{option('cpu_replicas' if hardware.cpu_replicas else 'strategy')} asks for it"
    if hardware.cpu_replicas:
        return _mirrored(_split_cpu(hardware.cpu_replicas), "CPU", asked)
    if hardware.strategy == "tpu" or hardware.names_a_tpu:
        return _tpu(*(tpu_in_sight(hardware) or (LOCAL_TPU, asked)), hardware)
    if hardware.strategy == "multi-worker":
        return _multi_worker(asked)
    if hardware.strategy == "mirrored":
        return _mirrored(None, _local_kind(), asked)
    if hardware.strategy == "single":
        return _single(asked)
    return _best_available(hardware, alone=alone)


def _best_available(hardware: Hardware, *, alone: bool) -> Devices:
    no_tpu = "there is no TPU"
    if candidate := tpu_in_sight(hardware):
        try:
            return _tpu(*candidate, hardware)
        except DeviceError as error:
            no_tpu = first_line(error)
    if not alone and several_workers():
        return _multi_worker("TF_CONFIG lists several workers")
    gpus = len(tf.config.get_visible_devices("GPU"))
    reason = f"{no_tpu}, and TensorFlow sees {plural(gpus, 'GPU') if gpus else 'no GPU'}"
    return _mirrored(None, "GPU", reason) if gpus > 1 else _single(reason)


def _devices(strategy: tf.distribute.Strategy, name: str, kind: str, reason: str) -> Devices:
    replicas = int(strategy.num_replicas_in_sync)
    return Devices(strategy=strategy, name=name, kind=kind, replicas=replicas, reason=reason)


def _local_kind() -> str:
    return "GPU" if tf.config.get_visible_devices("GPU") else "CPU"


def _tpu(name: str, reason: str, hardware: Hardware) -> Devices:
    devices = _devices(start_tpu(name, hardware), "tpu", "TPU", reason)
    return replace(devices, is_remote=name != LOCAL_TPU)


def _single(reason: str) -> Devices:
    return _devices(tf.distribute.get_strategy(), "single", _local_kind(), reason)


def _mirrored(devices: list[str] | None, kind: str, reason: str) -> Devices:
    # The default, collective operations, would tie the process to one number of CPU replicas.
    reduction = tf.distribute.ReductionToOneDevice() if kind == "CPU" else None
    return _devices(tf.distribute.MirroredStrategy(devices, reduction), "mirrored", kind, reason)


def _split_cpu(count: int) -> list[str]:
    parts = [tf.config.LogicalDeviceConfiguration()] * count
    with suppress(RuntimeError):  # Too late to split it, but it may have been split before.
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
    names = [device.name for device in tf.config.list_logical_devices("CPU")]
    if len(names) < count:
        raise DeviceError(
            f"The CPU can't be split into {count} replicas, because TensorFlow has already "
            "started in this process. Train in a new one."
        )
    return names[:count]


def _multi_worker(reason: str) -> Devices:
    read_cluster()
    try:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    except (RuntimeError, ValueError, tf.errors.OpError) as error:
        raise DeviceError(
            f"The workers in TF_CONFIG didn't join up: {first_line(error)}\n"
            "Check the addresses, and start each worker in a new process."
        ) from error
    devices = _devices(strategy, "multi-worker", _local_kind(), reason)
    return replace(devices, is_chief=strategy.extended.should_checkpoint)
