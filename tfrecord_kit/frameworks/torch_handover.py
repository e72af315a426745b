"""Hands a worker's tensors to its DataLoader's process, in shared memory that is used again.

PyTorch makes new memory for each batch, whose page faults cost about half as much as decoding.
"""

import os
import weakref
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any

import torch

_HEADER_BYTES = 64  # The first says whether the buffer is lent. The others keep the rest aligned.
_MOST_TRACKED = 64  # Each takes a file descriptor, and a user may keep every batch.


@dataclass
class _Loan:
    """A tensor in a shared buffer. It is unpickled as that tensor."""

    buffer: torch.Tensor
    form: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self.buffer, self.form)


class Handover:
    """One worker's buffers, by their size."""

    def __init__(self) -> None:
        self._buffers: dict[int, deque[torch.Tensor]] = defaultdict(
            lambda: deque(maxlen=_MOST_TRACKED)
        )

    def lend(self, member: Any) -> Any:
        """What to put in a batch in place of a member, which must have no gaps in memory."""
        if not (isinstance(member, torch.Tensor) and member.nbytes):
            return member
        buffers = self._buffers[member.nbytes]
        buffer = next((each for each in buffers if not each[0]), None)
        if buffer is None:
            size = _HEADER_BYTES + member.nbytes
            buffers.append(buffer := torch.empty(size, dtype=torch.uint8, device="cpu"))
            buffer.share_memory_()
        buffer[0], form = True, (member.dtype, member.shape, member.stride())
        _tensor_in(buffer, *form).copy_(member)
        return _Loan(buffer, form)


def _received(buffer: torch.Tensor, form: tuple[Any, ...]) -> torch.Tensor:
    lease = buffer.numpy()  # Every view of the tensor keeps this array alive.
    weakref.finalize(lease, _give_back, buffer, os.getpid()).atexit = False
    return _tensor_in(torch.from_numpy(lease), *form)


def _give_back(buffer: torch.Tensor, borrower: int) -> None:
    if os.getpid() == borrower:  # A forked child drops only its own copy of the tensor.
        buffer.numpy()[0] = False


def _tensor_in(buffer: torch.Tensor, dtype: Any, shape: Any, strides: Any) -> torch.Tensor:
    return buffer[_HEADER_BYTES:].view(dtype).as_strided(shape, strides)
