"""The types of arrays."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import tensorflow as tf

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]
Floats = NDArray[np.floating[Any]]
Array: TypeAlias = "NDArray[Any] | tf.Tensor"
"""For code that NumPy and TensorFlow share."""
