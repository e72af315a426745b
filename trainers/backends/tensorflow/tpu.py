"""Starts a TPU: resolve, connect, initialise, and only then make the strategy."""

import os
import socket
from urllib.parse import urlsplit

import tensorflow as tf

from tfrecord_kit.common.deadline import within
from tfrecord_kit.errors import OptionError, option
from trainers.backends.tensorflow.environment import has_libtpu
from trainers.errors import DeviceError, first_line
from trainers.options import LOCAL_TPU, Hardware

# Where TensorFlow itself looks for a name: Kubernetes' variable, then everybody else's.
_NAME_VARIABLES = ("KUBE_GOOGLE_CLOUD_TPU_ENDPOINTS", "TPU_NAME")


def tpu_in_sight(hardware: Hardware) -> tuple[str, str] | None:
    """The name of the TPU to try and what points to it, found without asking any server."""
    if hardware.tpu:
        return hardware.tpu, f"{option('tpu')} names it"
    for variable in _NAME_VARIABLES:
        if os.environ.get(variable):
            return os.environ[variable], f"{variable} names it"
    if hardware.names_a_tpu:
        raise OptionError(
            f"{option('zone')} and {option('project')} say where a named TPU is. Add "
            f"{option('tpu', 'NAME')}."
        )
    if has_libtpu() or tf.config.list_physical_devices("TPU"):
        return LOCAL_TPU, "this machine has the TPU runtime"
    return None


def start_tpu(name: str, hardware: Hardware) -> tf.distribute.Strategy:
    try:
        resolver = within(hardware.tpu_timeout, lambda: _look_up(name, hardware))
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        return tf.distribute.TPUStrategy(resolver)
    except Exception as error:  # From urllib, Google's API client, gRPC or TensorFlow.
        if "cloud-tpu-client" in str(error):  # TensorFlow's advice would break our storage client.
            raise DeviceError(
                f"TPU {name!r} can't be looked up without Google's API client.\nInstall "
                f"tfrecord-kit's [tpu] extra, or give {option('tpu')} a grpc:// address."
            ) from error
        if name == LOCAL_TPU:
            fix = (
                "On a TPU VM, install tfrecord-kit's [tpu] extra, and stop any other process "
                f"that holds the chips. Elsewhere, name a TPU with {option('tpu')}."
            )
        else:
            fix = (
                f"Check {option('tpu')}, {option('zone')} and {option('project')} and that it is "
                f"running, or raise {option('tpu_timeout')}."
            )
        # The resolver buries the API's own words at the end of a long line.
        cause = getattr(error.__context__, "reason", None) or first_line(error)
        raise DeviceError(f"TPU {name!r} didn't start: {cause}\n{fix}") from error


def _look_up(name: str, hardware: Hardware) -> object:
    # The name is always passed: TPU_NAME=local alone would send TensorFlow to a metadata server.
    resolver = tf.distribute.cluster_resolver.TPUClusterResolver(
        tpu=name, zone=hardware.zone, project=hardware.project
    )
    master = urlsplit(resolver.master())
    if master.hostname and master.port:  # Connecting to a dead worker would hang without a word.
        socket.create_connection((master.hostname, master.port), hardware.tpu_timeout).close()
    return resolver
