"""Turns any image file into bytes that TensorFlow reads correctly, or says why it can't.

Every function is thread-safe, and the codecs release the GIL. Pillow, libheif and OpenCV are
imported by the first image that needs them: copying plain JPEGs and PNGs needs none. Only
resizing and `bulk` import Numba.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
