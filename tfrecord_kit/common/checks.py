"""Checks of the fields of frozen dataclasses of options, for their `__post_init__`.

None passes where it is the field's default. NumPy's numbers become Python's, which neither
overflow nor trouble JSON.
"""

from collections.abc import Callable, Collection
from numbers import Integral, Real

from tfrecord_kit.errors import OptionError, option


def wrong_option(name: str, expected: str, value: object) -> OptionError:
    return OptionError(f"{option(name)} must be {expected}, not {value!r}.")


def whole_number(name: str, value: object, least: int = 1, most: int | None = None) -> int:
    """The checked value of a plain argument."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if least <= number and (most is None or number <= most):
            return number
    bounds = f"of {least} or more" if most is None else f"from {least} to {most}"
    raise wrong_option(name, f"a whole number {bounds}", value)


def check_whole(options: object, *names: str, least: int = 1, most: int | None = None) -> None:
    for name in names:
        if _is_given(options, name):
            number = whole_number(name, getattr(options, name), least, most)
            object.__setattr__(options, name, number)


def check_number(options: object, name: str, bounds: str, holds: Callable[[float], bool]) -> None:
    """`bounds` says in words what `holds` tests, such as "from 0 to 1"."""
    if _is_given(options, name):
        value = getattr(options, name)
        if not (isinstance(value, Real) and holds(float(value))):
            raise wrong_option(name, f"a number {bounds}", value)
        object.__setattr__(options, name, float(value))


def check_choice(options: object, name: str, choices: Collection[str]) -> None:
    if _is_given(options, name) and (value := getattr(options, name)) not in choices:
        raise wrong_option(name, f"one of {', '.join(choices)}", value)


def _is_given(options: object, name: str) -> bool:
    return getattr(options, name) is not None or getattr(type(options), name, ...) is not None
