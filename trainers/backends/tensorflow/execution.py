"""How the steps run on the devices at hand: the loop, the steps per call, and XLA."""

from tfrecord_kit.augment.graph.xla import host_has_xla
from tfrecord_kit.errors import OptionError, option
from trainers.backends.interface import Devices, Execution
from trainers.options import TrainOptions

_TPU_STEPS_PER_EXECUTION = 50


def has_xla(devices: Devices) -> bool:
    return devices.kind != "CPU" or host_has_xla()


def choose_execution(options: TrainOptions, devices: Devices) -> Execution:
    on_tpu = devices.kind == "TPU"
    if on_tpu and options.xla is False:
        raise OptionError(f"A TPU runs nothing but XLA. Leave {option('xla', False)} out.")
    steps = options.steps_per_execution or (_TPU_STEPS_PER_EXECUTION if on_tpu else 1)
    one_gpu = devices.kind == "GPU" and devices.name == "single"
    # A TPU strategy compiles the step itself, and on a CPU XLA's convolutions are the slower.
    xla = not on_tpu and (one_gpu if options.xla is None else options.xla)
    remarks = []
    if xla and not has_xla(devices):
        xla = False
        remarks.append(
            f"Going without {option('xla', True)}: this build of TensorFlow has no XLA for the CPU."
        )
    obstacle = None
    if devices.name == "multi-worker":
        obstacle = "Keras's fit fails with several workers"
    elif devices.name != "single" and steps > 1:
        obstacle = "Keras's fit can't run several steps per call on replicas"
    elif devices.name != "single" and xla:
        obstacle = "Keras's fit can't use XLA on replicas"
    elif on_tpu and options.loop is None:
        obstacle = "Keras's fit fails on some TPU VMs"
    loop = options.loop or "keras"
    if obstacle and loop != "custom":
        loop = "custom"
        remarks.append(f"Using the custom loop: {obstacle}.")
    remark = " ".join(remarks) or None
    return Execution(loop=loop, steps_per_execution=steps, xla=xla, remark=remark)
