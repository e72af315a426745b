"""A user's own model: getting it, holding it to the trainers' contract, and telling it apart."""

import json
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from tfrecord_kit.common.user_code import as_users_fault, find_object, is_reference
from tfrecord_kit.errors import DataError, OptionError, option
from tfrecord_kit.format.records import crc32c
from trainers.errors import first_line
from trainers.networks.files import load_keras_file
from trainers.networks.keras_internals import last_operation, layers_in
from trainers.networks.signature import IMAGE, Signature

_SHAPING_SETTINGS = ("activation", "rate", "strides")


@dataclass(frozen=True)
class OwnModel:
    model: keras.Model  # What is saved, and what callbacks see.
    adapted: keras.Model  # The same layers, from the reader's types to float32 logits.
    original: keras.Model | None = None  # Where `model` is a copy of it.

    @property
    def has_own_training(self) -> bool:
        """A loss, an optimiser or a step that `fit` would use."""
        model = self.original or self.model
        return bool(model.compiled) or type(model).train_step is not keras.Model.train_step

    def hand_back_weights(self) -> None:
        if self.original is not None:
            self.original.set_weights(self.model.get_weights())


def find_model(given: Any) -> Any:
    """A model, or a function that builds one. Call it in the back end's scope."""
    if not isinstance(given, str):
        found = given
    elif given.endswith(".keras"):
        found = load_keras_file(given)
    elif is_reference(given):
        found = find_object(given)
    else:
        raise OptionError(f"{given}: name the function that builds the model: {given}:FUNCTION.")
    if not callable(found):
        raise OptionError(
            f"A model is a name, a Keras model or a function(shape, outputs), not {found!r:.80}."
        )
    return found


def build_own(found: Any, name: str, signature: Signature, *, copy: bool = False) -> OwnModel:
    """Builds and adapts the user's model.

    `copy` is for a model that has weights from outside the back end's scope.
    """
    model = found
    if not isinstance(found, keras.Layer):
        with as_users_fault(f"{name}(shape={signature.shape}, outputs={signature.outputs})"):
            model = found(signature.shape, signature.outputs)
    if not isinstance(model, keras.Model):
        raise DataError(f"{name} gives {model!r:.80}, which is no keras.Model. Return the model.")
    if not (copy and model is found and model.weights):
        return OwnModel(model, adapt(model, name, signature))
    classes = {type(layer).__name__: type(layer) for layer in layers_in(model)}
    try:
        with keras.saving.custom_object_scope(classes):
            clone = type(model).from_config(model.get_config())
    except Exception as error:  # The user's own from_config may raise anything.
        raise OptionError(
            f"{name} can't be copied to the replicas ({first_line(error)}). "
            "Give a function(shape, outputs) that builds it."
        ) from error
    adapted = adapt(clone, name, signature)
    clone.set_weights(model.get_weights())
    return OwnModel(clone, adapted, model)


def adapt(model: keras.Model, name: str, signature: Signature) -> keras.Model:
    _check_inputs(model, name, signature)
    return signature.model_of(partial(_logits_of, model, name, signature))


def _logits_of(model: keras.Model, name: str, signature: Signature, inputs: Any) -> Any:
    if signature.columns:
        given = inputs | {IMAGE: ops.cast(inputs[IMAGE], "float32")}
    else:
        given = ops.cast(inputs, "float32")
    if isinstance(takes := getattr(model, "input", None), list) and signature.columns:
        given = [given[tensor.name] for tensor in takes]
    elif isinstance(takes, dict) and not signature.columns:
        given = {IMAGE: given}
    with as_users_fault(f"{name}, on images of {signature.shape}"):
        logits = model(given)
    gives = getattr(logits, "shape", None)
    if gives is None or tuple(gives[1:]) != (signature.outputs,):
        shapes = keras.tree.map_structure(lambda tensor: str(tensor.shape), logits)
        new_head = f" To put a new head on it, give it as {option('backbone')}."
        raise DataError(
            f"{name} gives {shapes}, but this data needs (None, {signature.outputs}): one logit "
            f"for each class, tag or target. End the model with Dense({signature.outputs})."
            + (" Two classes take two logits." if signature.outputs == 2 else "")
            + (new_head if name.endswith(".keras") else "")
        )
    return ops.cast(logits, "float32")


def image_input(model: Any) -> tuple[int | None, ...] | None:
    """The shape of one image that the model takes, where it says."""
    takes = _inputs_by_name(model)
    tensor = next(iter(takes.values())) if len(takes) == 1 else takes.get(IMAGE)
    return None if tensor is None else tuple(tensor.shape[1:])


def check_trainable(own: OwnModel, name: str, signature: Signature, *, has_classes: bool) -> None:
    ending = _ending(own, signature)
    if ending == "softmax" or (ending == "sigmoid" and has_classes):
        raise DataError(
            f"{name} ends in a {ending}, but the trainers take logits, so it would hardly learn. "
            "Leave that last activation out."
        )
    if not own.model.trainable_variables:
        raise DataError(f"{name} has no weights to train. Unfreeze some of its layers.")
    try:
        json.dumps(keras.saving.serialize_keras_object(own.model))
    except Exception as error:  # The user's own get_config may raise anything.
        raise DataError(
            f"{name} could be trained, but Keras couldn't save it ({first_line(error)}). "
            "Give each class of your own a get_config."
        ) from error


def own_code_in(model: keras.Model) -> str | None:
    """The class of a layer that Keras can't load from a file without the user's code."""
    return next((type(layer).__name__ for layer in layers_in(model) if _is_own_code(layer)), None)


def architecture_of(model: keras.Model) -> str:
    """A summary of the layers. Their names and configs differ between processes and releases."""
    layers = [
        [type(layer).__name__, *(_plain(getattr(layer, key, None)) for key in _SHAPING_SETTINGS)]
        for layer in layers_in(model)
    ]
    weights = [[list(weight.shape), weight.trainable] for weight in model.weights]
    checksum = crc32c(json.dumps([sorted(map(str, layers)), weights]).encode())
    return f"{len(layers)} layers, {model.count_params()} parameters, crc32c:{checksum:08x}"


def _plain(setting: Any) -> Any:
    return setting if isinstance(setting, float | tuple) else getattr(setting, "__name__", None)


def _is_own_code(operation: Any) -> bool:
    is_from_keras = type(operation).__module__.startswith("keras.")
    return not is_from_keras or isinstance(operation, keras.layers.Lambda)


def _inputs_by_name(model: Any) -> dict[str, Any]:
    takes = getattr(model, "input", None) if isinstance(model, keras.Model) else None
    if takes is None and isinstance(model, keras.Sequential) and model.built:
        takes = model.inputs
    if takes is None or isinstance(takes, dict):
        return dict(takes or {})
    return {tensor.name: tensor for tensor in keras.tree.flatten(takes)}


def _check_inputs(model: keras.Model, name: str, signature: Signature) -> None:
    takes, shape = _inputs_by_name(model), image_input(model)
    if takes and (signature.columns or len(takes) > 1) and {*takes} != {IMAGE, *signature.columns}:
        raise DataError(
            f"{name} takes {sorted(takes) if len(takes) > 1 else 'one input'}, but the run gives "
            f"{[IMAGE, *signature.columns]}. With {option('columns')}, a model takes a dict of "
            f"{IMAGE!r} and just those columns."
        )
    fits = shape is None or (
        len(shape) == 3
        and all(side in (None, ours) for side, ours in zip(shape, signature.shape, strict=True))
    )
    if not fits:
        raise DataError(
            f"{name} takes images of {shape}, but these are {signature.shape}: height, width and "
            f"channels. Change {option('image_size')}, or the model's input."
        )


def _ending(own: OwnModel, signature: Signature) -> str:
    """The name of the last activation. Where the user's own code hides it, a trial tells."""
    last = last_operation(own.model)
    if not _is_own_code(last):
        activation = getattr(last, "activation", None)
        return str(getattr(activation, "__name__", type(last).__name__)).lower()
    inputs = signature.synthetic_inputs(2)

    def outputs_with_head_moved(by: float) -> Any:
        head = [each for each in own.model.weights if each.shape[-1:] == (signature.outputs,)]
        with keras.StatelessScope([(each, each + by) for each in head if "float" in each.dtype]):
            return np.asarray(own.adapted(inputs, training=False))

    outputs = np.asarray(own.adapted(inputs, training=False))
    if outputs.min() < 0 or outputs.max() > 1:
        return ""
    if np.allclose(outputs.sum(axis=1), 1, atol=1e-3):
        return "softmax"
    # Logits may lie between 0 and 1 by chance, but only a sigmoid stops at both.
    extremes = np.sort([outputs_with_head_moved(by) for by in (-1e3, 1e3)], axis=0)
    return "sigmoid" if np.allclose(extremes.T, (0, 1), atol=1e-3) else ""
