"""A run's JSON files. Only the newest format is written, and older ones are translated on loading.

Every later release must read what this one writes.
"""

import ast
import json
import re
from dataclasses import asdict
from typing import Any, TypeVar

import msgspec

from tfrecord_kit import __version__, augment
from tfrecord_kit.augment.plan import plan_augmentation
from tfrecord_kit.errors import option
from trainers.errors import RunError
from trainers.run.run_state import FORMAT_VERSION, FinishedRun, RunState
from trainers.run.stored_steps import StoredStep

_T = TypeVar("_T")


def encode(stored: RunState | FinishedRun) -> bytes:
    keys = {**asdict(stored), "format_version": FORMAT_VERSION, "written_by": __version__}
    return json.dumps(keys, indent=1, allow_nan=False).encode() + b"\n"


def decode(kind: type[_T], data: bytes, path: str) -> _T:
    try:
        keys = json.loads(data)
        if (version := keys["format_version"]) > FORMAT_VERSION:
            raise RunError(
                f"{path}: it has format version {version}, and this tfrecord-kit reads up to "
                f"version {FORMAT_VERSION}. Upgrade tfrecord-kit."
            )
        if version < 3:
            keys["settings"] = _from_formats_1_and_2(keys["settings"])
        return msgspec.convert(keys, kind)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(path, error) from error


def damaged(path: str, cause: object) -> RunError:
    return RunError(
        f"{path}: the file is damaged ({cause}). Restore it, or train afresh with "
        f"{option('overwrite', True)}."
    )


def _from_formats_1_and_2(settings: dict[str, Any]) -> dict[str, Any]:
    implied = {"task": "classification", "augment_on": "host", "normalisation_batches": 0}
    steps = [asdict(_step_from_text(text)) for text in settings["augment"]]
    return implied | settings | {"augment": steps}


def _step_from_text(text: str) -> StoredStep:
    """The step that those formats recorded by its name or its repr."""
    try:
        call = ast.parse(re.sub(r"\bnp\.\w+\(", "(", text), mode="eval").body
        if isinstance(call, ast.Call) and not call.args:
            settings = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
            return StoredStep.of(getattr(augment, ast.unparse(call.func))(**settings))
        plan_augmentation([text])  # Raises unless it is one of our names.
    except (ValueError, SyntaxError, TypeError, AttributeError):
        return StoredStep(text, is_own=True)
    return StoredStep(text)
