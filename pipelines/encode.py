"""From a row to an image that is fit to store."""

from dataclasses import dataclass
from typing import Any

from pipelines import head_start
from pipelines.rows import Row
from pipelines.source import Loader
from tfrecord_kit.images import (
    ImageOptions,
    RejectedImage,
    StoredImage,
    normalise,
    normalise_pixels,
)


@dataclass(frozen=True)
class Encoder:
    """`load` waits on storage and `normalise` on a core. Either may raise RejectedImage."""

    loader: Loader
    options: ImageOptions

    def load(self, row: Row) -> Any:
        if row.rejected:
            # A source has reasons of its own, such as "missing".
            raise RejectedImage(*row.rejected)  # type: ignore[arg-type]
        return self.loader.load(row.image())

    def normalise(self, row: Row, loaded: Any) -> StoredImage:
        if isinstance(loaded, bytes):
            ready = head_start.take((row.path, row.size, row.version), self.options, loaded)
            return StoredImage(*ready) if ready else normalise(loaded, self.options)
        return normalise_pixels(loaded, self.options)
