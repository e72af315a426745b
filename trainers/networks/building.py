"""Builds the network that a run asks for, with the weights that it starts from."""

import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress

import keras

from tfrecord_kit.errors import DataError, OptionError, option
from trainers import models
from trainers.errors import RunError, first_line
from trainers.networks.files import load_keras_file, local_copy
from trainers.networks.signature import Signature, with_head

_DOWNLOAD_TIMEOUT_SECONDS = 30


def load_backbone(path: str) -> keras.Model:
    backbone = load_keras_file(path)
    shapes = [getattr(backbone, name, None) for name in ("input_shape", "output_shape")]
    takes, gives = (len(shape) if isinstance(shape, tuple) else 0 for shape in shapes)
    if takes != 4 or gives not in (2, 3, 4):
        raise DataError(
            f"{path}: a backbone takes one batch of images and gives one batch of features, but "
            f"this takes {shapes[0]} and gives {shapes[1]}. "
            "Save it as keras.Model(images, features)."
        )
    return backbone


def build_on_backbone(backbone: keras.Model, path: str, signature: Signature) -> keras.Model:
    try:
        return with_head("fine_tuned", models.on_top_of(backbone), signature)
    except ValueError as error:
        raise OptionError(
            f"{path}: the backbone, whose input is {backbone.input_shape[1:]}, can't take images "
            f"of {signature.shape} ({first_line(error)}). Change {option('image_size')}, or save "
            "it with another input."
        ) from error


def build_named(name: str, signature: Signature, *, weights: str = "none") -> keras.Model:
    if name == "xception":
        return _xception(signature, weights)
    model = with_head(name, models.FROM_SCRATCH[name], signature)
    load_weights(model, weights, name)
    return model


def load_weights(model: keras.Model, weights: str, name: str, *, fix: str = "") -> None:
    if weights == "imagenet":
        raise OptionError(
            f"{name} has no ImageNet weights. Use xception, or {option('weights', 'none')}."
        )
    if weights != "none":
        with _weights_file(weights, name, fix) as local:
            model.load_weights(local)


def _xception(signature: Signature, weights: str) -> keras.Model:
    with _download_explained(enabled=weights == "imagenet"):
        base = keras.applications.Xception(
            include_top=False,
            weights="imagenet" if weights == "imagenet" else None,
            input_shape=(*signature.shape[:2], 3),
        )
    body = models.on_top_of(base, scale=1 / 127.5, offset=-1)  # Its weights expect -1 to 1.
    model = with_head("xception_classifier", body, signature)
    if weights not in ("imagenet", "none"):
        with _weights_file(weights, "xception") as local:
            _load_xception_weights(local, base, model)
    return model


def _load_xception_weights(local: str, base: keras.Model, model: keras.Model) -> None:
    """Takes Keras's file without the top, an earlier run's model, or Keras's file with the top."""
    for candidate in base, model:
        with suppress(ValueError):
            candidate.load_weights(local)
            return
    base.set_weights(keras.applications.Xception(weights=local).get_weights()[:-2])


@contextmanager
def _weights_file(path: str, name: str, fix: str = "") -> Iterator[str]:
    with local_copy(path) as local:
        try:
            yield local
        except Exception as error:  # Keras, h5py and zipfile each have errors of their own.
            fix = fix or f"Give a .keras or .h5 file that fits, or {option('weights', 'none')}."
            raise DataError(
                f"{path}: these aren't weights of {name} for this image size and these classes "
                f"({first_line(error)}). {fix}"
            ) from error


@contextmanager
def _download_explained(*, enabled: bool) -> Iterator[None]:
    if not enabled:
        yield
        return
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_DOWNLOAD_TIMEOUT_SECONDS)  # Keras would wait for ever.
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Exception as error:  # Keras raises a bare Exception.
        raise RunError(
            f"Xception's ImageNet weights can't be fetched: {first_line(error)}\nDownload them "
            f"elsewhere and pass {option('weights', 'FILE')}, or start from scratch with "
            f"{option('weights', 'none')}."
        ) from error
    finally:
        socket.setdefaulttimeout(before)
