"""From a reference to an image that is fit to store."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pipelines.job.memory import MemoryBudget
from pipelines.source_image import Loader, SourceImage, read_file
from tfrecord_kit.errors import DataError, option
from tfrecord_kit.images import (
    ImageOptions,
    RejectedImage,
    StoredImage,
    deep_extent,
    normalise,
    normalise_pixels,
)
from tfrecord_kit.images.formats import may_be_jpeg
from tfrecord_kit.images.image_file import ImageFile
from tfrecord_kit.images.scale import Extent


@dataclass(frozen=True)
class ImageEncoder:
    """Fetches and prepares images. `load` waits on storage and `normalise` on a core.

    Either may raise RejectedImage.
    """

    loader: Loader
    options: ImageOptions
    budget: MemoryBudget
    in_bulk: bool = False
    before_exif: bool = False  # As in `ShardOptions`.
    value_range: tuple[float, ...] | None = ()  # The dataset's, as the manifest has it.

    @property
    def loader_version(self) -> str | None:
        """None if nothing says that the loader is the one that ran before."""
        return "" if self.loader.load is read_file else self.loader.version

    def load(self, image: SourceImage) -> Any:
        if image.rejected:
            # A source has reasons of its own, such as "missing".
            raise RejectedImage(*image.rejected)  # type: ignore[arg-type]
        return self.loader.load(image)

    def open_together(self, loaded: list[Any]) -> Iterable[Any]:
        """What to give `normalise` in their place, one by one, which then has less to do."""
        if not (self.in_bulk and any(map(may_be_jpeg, loaded))):
            return loaded
        from tfrecord_kit.images.bulk import open_together  # Late, since it loads Numba.

        return open_together(loaded, self.options)

    def normalise(self, loaded: Any) -> StoredImage:
        if isinstance(loaded, bytes | ImageFile):
            return normalise(loaded, self._scaled_options, reserve=self.budget.decoding)
        return normalise_pixels(loaded, self.options, reserve=self.budget.decoding)

    def deep_extent(self, image: SourceImage) -> Extent | None:
        with self.budget.large_file(image.size or 0):
            loaded = self.load(image)
            reserve = self.budget.decoding
            return deep_extent(loaded, reserve=reserve) if isinstance(loaded, bytes) else None

    def check_scale(self, image: StoredImage, id: str) -> None:
        """Refuses a deep image that the scale wasn't found from, and that it clips or flattens."""
        extent, options = image.extent, self.options
        if extent is None or self.value_range is None or options.stretch or options.value_range:
            return
        holds = f"{id}: its values run from {extent.least:g} to {extent.greatest:g}"
        if scale := self._scaled_options.value_range:
            if not extent.lies_in(scale):
                given = f"{scale[0]:.15g},{scale[1]:.15g}"
                raise DataError(
                    f"{holds}, and the dataset's scale is {given}. To clip them, add "
                    f"{option('value_range', given)}. Or give a wider range, and "
                    f"{option('overwrite', True)} without {option('update', True)}."
                )
        elif not (image.type_range and extent.fills(image.type_range)):
            raise DataError(
                f"{holds}, and too few images have over 8 bits to find a scale from a sample. "
                f"Give black and white with {option('value_range')}, and add "
                f"{option('overwrite', True)}."
            )

    @cached_property
    def _scaled_options(self) -> ImageOptions:
        if not self.value_range:
            return self.options
        return replace(self.options, value_range=(self.value_range[0], self.value_range[1]))
