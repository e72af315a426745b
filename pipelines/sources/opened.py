"""What the module of a source gives to `pipelines.shard`, once it has opened its input."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pipelines.job.monitor import JobMonitor
from pipelines.options import ShardOptions
from pipelines.source_image import Loader, SourceImage


@dataclass(frozen=True, kw_only=True)
class OpenedSource:
    """A source that is ready to list. Each part of it goes to `list_part` on a worker."""

    parts: Sequence[Any]
    list_part: Callable[[Any], Iterable[SourceImage]]
    loader: Loader
    options: ShardOptions  # The user's, with this source's defaults.
    reads: Sequence[str]  # The paths that the workers must reach.


def read_part(
    part: Any, *, list_part: Callable[[Any], Iterable[SourceImage]], monitor: JobMonitor
) -> Iterator[SourceImage]:
    for image in list_part(part):
        monitor.count_read()
        yield image
