"""Beam pipelines of tfrecord-kit, which turn images into TFRecord shards."""

import lazy_loader

# The names in __init__.pyi load on first use, so that processes which only write never load Beam.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
