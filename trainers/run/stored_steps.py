"""Augmentation steps as data, which a run stores and builds again."""

from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Self

import numpy as np

from tfrecord_kit import augment
from tfrecord_kit.augment.plan import title_of
from tfrecord_kit.augment.steps.base import PythonStep


@dataclass(frozen=True)
class StoredStep:
    """One item of `augment=`: a step's name, or its class's name and its settings."""

    name: str
    # Only those that aren't the defaults, so that a step can gain a setting and runs resume.
    settings: dict[str, Any] = field(default_factory=dict)
    # A user's own is only named. Format 2 can't tell a function called `flip` from ours.
    is_own: bool = field(default=False, compare=False)

    @classmethod
    def of(cls, item: Any) -> Self:
        if isinstance(item, str):
            return cls(item.strip())
        kind = type(item)
        if isinstance(item, PythonStep) or kind is not getattr(augment, kind.__name__, None):
            return cls(str(item) if is_dataclass(item) else title_of(item), is_own=True)
        if kind is augment.RandomApply:
            inner = [cls.of(step) for step in item.steps]
            steps = [{"name": step.name, "settings": step.settings} for step in inner]
            settings = {"steps": steps, "probability": float(item.probability)}
            return cls(kind.__name__, settings, is_own=any(step.is_own for step in inner))
        given, defaults = (_settings_of(step) for step in (item, kind()))
        return cls(kind.__name__, {key: given[key] for key in given if given[key] != defaults[key]})

    def rebuilt(self) -> Any:
        """The item of `augment=` again, or None for a user's own."""
        if self.is_own or self.name not in augment.__all__:
            return None if self.is_own else self.name
        settings = {key: tuple(v) if isinstance(v, list) else v for key, v in self.settings.items()}
        if "steps" in settings:
            settings["steps"] = [StoredStep(**step).rebuilt() for step in settings["steps"]]
        return getattr(augment, self.name)(**settings)

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={value}" for key, value in self.settings.items())
        return f"{self.name}({settings})" if settings else self.name


def _settings_of(step: Any) -> dict[str, Any]:
    """The step's fields, in JSON's types."""
    return {each.name: np.asarray(getattr(step, each.name)).tolist() for each in fields(step)}
