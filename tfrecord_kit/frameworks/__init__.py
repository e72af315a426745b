"""Hands `train_arrays` and `eval_arrays` to JAX and PyTorch. Each loads only when it is used."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfrecord_kit.common.machine import require_jax, require_torch
from tfrecord_kit.errors import OptionError

if TYPE_CHECKING:
    import jax

    from tfrecord_kit.frameworks.jax_batches import JaxBatches
    from tfrecord_kit.frameworks.torch_batches import TorchBatches
    from tfrecord_kit.frameworks.torch_epochs import EpochLoader
    from tfrecord_kit.reading.native.arrays import BatchArrays

__all__ = ["to_jax", "to_torch", "torch_loader"]


def to_jax(arrays: BatchArrays, sharding: jax.sharding.Sharding | None = None) -> JaxBatches:
    """The same batches as global `jax.Array`s, put on the devices a few batches ahead.

    `sharding` is that of the images, and by default divides the batch among all devices. The
    other members follow its first axis. Ids stay in NumPy, for the rows that this process read.
    """
    require_jax("to_jax")
    sized = _has_length("to_jax", arrays)
    from tfrecord_kit.frameworks.jax_batches import JaxBatches, SizedJaxBatches

    return (SizedJaxBatches if sized else JaxBatches)(arrays, sharding)


def to_torch(arrays: BatchArrays) -> TorchBatches:
    """An `IterableDataset` of this rank's batches, for `DataLoader(…, batch_size=None)`.

    Images are [B, C, H, W] in the channels-last format, and classes are int64.
    """
    require_torch("to_torch")
    sized = _has_length("to_torch", arrays)
    from tfrecord_kit.frameworks.torch_batches import SizedTorchBatches, TorchBatches

    return (SizedTorchBatches if sized else TorchBatches)(arrays)


def torch_loader(arrays: BatchArrays) -> EpochLoader:
    """A `DataLoader` of this rank's batches, whose pass is one epoch. Tensors are `to_torch`'s.

    Each training pass goes on from the last. Evaluation has neither padding nor weights.
    """
    require_torch("torch_loader")
    is_evaluation = _has_length("torch_loader", arrays)
    from tfrecord_kit.frameworks import torch_epochs

    if is_evaluation:
        return torch_epochs.EpochLoader(torch_epochs.EvalEpoch(arrays), batch_size=None)
    return torch_epochs.TrainLoader(torch_epochs.TrainEpoch(arrays), batch_size=None)


def _has_length(caller: str, arrays: object) -> bool:
    # Late, so that without Numba it is `train_arrays` that fails, and says what to install.
    from tfrecord_kit.reading.native.arrays import BatchArrays, EvalArrays

    if not isinstance(arrays, BatchArrays):
        raise OptionError(
            f"{caller} takes what `train_arrays` or `eval_arrays` returns, "
            f"not a {type(arrays).__name__}."
        )
    return isinstance(arrays, EvalArrays)
