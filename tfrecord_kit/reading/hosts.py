"""One input pipeline's part of a global batch."""

from dataclasses import dataclass

from tfrecord_kit.errors import OptionError
from tfrecord_kit.reading.options import Host


@dataclass(frozen=True, kw_only=True)
class HostShare:
    """Which input pipeline this is, and how many examples it gives."""

    index: int
    count: int
    step_size: int  # Examples that it gives in one training step.
    batch_size: int  # Examples in each batch that it yields.

    @property
    def batches_per_step(self) -> int:
        return self.step_size // self.batch_size

    def bounds(self, num_records: int) -> tuple[int, int]:
        """The records that it evaluates."""
        return num_records * self.index // self.count, num_records * (self.index + 1) // self.count


def share_of(host: Host | None, batch_size: int, *, replicas: int | None = None) -> HostShare:
    """A host gives a batch for each of its replicas. With no host, the batch stays whole."""
    index, count = (host.index, host.count) if host else (0, 1)
    takers = f"{max(count, replicas)} replicas" if replicas else f"{count} hosts"
    replicas = max(count, replicas or 1)
    if batch_size % replicas:
        raise OptionError(
            f"batch_size is global, and {takers} can't share {batch_size} examples evenly. "
            f"Use a multiple of {replicas}, such as {-(-batch_size // replicas) * replicas}."
        )
    if replicas % count:
        raise OptionError(f"{count} input pipelines can't feed {replicas} replicas evenly.")
    return HostShare(
        index=index,
        count=count,
        step_size=batch_size // count,
        batch_size=batch_size // replicas if host else batch_size,
    )
