"""Exact, parallel input pipelines over TFRecord shards. docs/api.md lists the public names."""

import lazy_loader

__version__ = "0.2.0"

# The names in __init__.pyi load on first use, so that `tfrk --help` and workers start quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
