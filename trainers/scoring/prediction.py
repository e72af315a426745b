"""What a model predicts for one image."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """One image's result. Each task fills in its own fields; a reject has only the reason."""

    id: str
    class_name: str | None = None
    tags: tuple[str, ...] | None = None  # Those with a probability over 0.5.
    probabilities: NDArray[np.float32] | None = None  # In the order of the run's classes.txt,
    values: NDArray[np.float32] | None = None  # as a regression's numbers are.
    rejected: str | None = None
