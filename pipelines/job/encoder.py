"""From a reference to an image that is fit to store."""

from dataclasses import dataclass
from typing import Any

from pipelines.job.memory import Admission
from pipelines.source_image import Loader, SourceImage, read_file
from tfrecord_kit.images import (
    ImageOptions,
    RejectedImage,
    StoredImage,
    normalise,
    normalise_pixels,
)


@dataclass(frozen=True)
class ImageEncoder:
    """`load` waits on storage and `normalise` on a core. Either may raise RejectedImage."""

    loader: Loader
    options: ImageOptions
    admission: Admission
    in_bulk: bool = False

    @property
    def loader_version(self) -> str | None:
        """None if nothing says that the loader is the one that ran before."""
        return "" if self.loader.load is read_file else self.loader.version

    def load(self, image: SourceImage) -> Any:
        if image.rejected:
            # A source has reasons of its own, such as "missing".
            raise RejectedImage(*image.rejected)  # type: ignore[arg-type]
        return self.loader.load(image)

    def normalise(self, loaded: Any) -> StoredImage:
        admit = self.admission.decoding
        if isinstance(loaded, bytes):
            return normalise(loaded, self.options, admit=admit, in_bulk=self.in_bulk)
        return normalise_pixels(loaded, self.options, admit=admit)
