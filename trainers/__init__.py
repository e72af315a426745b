"""Thin trainers of tfrecord-kit, on top of its reader. docs/api.md lists the public names."""

import lazy_loader

# The names in __init__.pyi load on first use, so that the environment can be set before that.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in __all__ and name not in ("Hardware", "TrainOptions"):
        from trainers.backends.choice import prepare_default_backend

        prepare_default_backend()
    return _load(name)
