"""Gets the object that `--pipeline FILE.py:function --arg key=value` stands for."""

import ast
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from tfrecord_kit.common.user_code import as_users_fault, find_object, is_reference
from tfrecord_kit.errors import OptionError


def import_pipeline(reference: str, arguments: Sequence[str]) -> Any:
    """Imports the user's file. Gives a function that makes their pipeline, or their iterator."""
    if not is_reference(reference):
        raise OptionError(
            f"--pipeline {reference}: write FILE.py:function or module:function, such as "
            "train.py:make_dataset."
        )
    texts = _split(arguments)
    found = find_object(reference)
    if not is_maker(found):
        if texts:
            raise OptionError(f"{reference} is no function, so it takes no --arg.")
        return found if isinstance(found, Iterator) else lambda: found
    keywords = _keywords_for(found, texts, reference)

    def make() -> Any:
        with as_users_fault(reference):
            return found(**keywords)

    make.__name__ = reference.rpartition(":")[2]
    return make


def is_maker(value: Any) -> bool:
    return callable(value) and not isinstance(value, Iterable)


def _split(arguments: Sequence[str]) -> dict[str, str]:
    texts = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals or not (key := key.replace("-", "_")).isidentifier():
            raise OptionError(f"--arg {argument}: write key=value, such as batch_size=64.")
        texts[key] = text
    return texts


def _keywords_for(
    function: Callable[..., Any], texts: dict[str, str], reference: str
) -> dict[str, Any]:
    signature = inspect.signature(function)
    try:
        signature.bind(**texts)
    except TypeError as error:
        raise OptionError(f"{reference}{signature}: {error}. Use --arg key=value.") from None
    return {key: _value(text, signature.parameters.get(key)) for key, text in texts.items()}


def _value(text: str, parameter: inspect.Parameter | None) -> Any:
    """A Python literal where it is one, unless the parameter is plainly a string."""
    if parameter and (parameter.annotation in (str, "str") or isinstance(parameter.default, str)):
        return text
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return text
