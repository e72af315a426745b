"""The cases, and a plan as their code reads it. Nothing here loads a framework."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfrecord_kit.profiling.results import Change

BATCH = 32


@dataclass(frozen=True)
class Case:
    module: str  # It has a function of the case's name, which takes `Fixes`.
    stage: str | None  # The planted bottleneck. None: there is nothing to gain.
    has_remedy: bool = True  # Among the changes that the profiler knows.


CASES = {
    "slow_storage": Case("tf_data_cases", "interleave(read_slowly)"),
    "tiny_files": Case("tf_data_cases", "TFRecordDataset"),
    "large_jpegs": Case("tf_data_cases", "map(decode)"),
    "serial_map": Case("tf_data_cases", "map(jitter_colours)"),
    "costly_augmentation": Case("tf_data_cases", "map(jitter_colours)", has_remedy=False),
    "python_function": Case("tf_data_cases", "map(in_python)", has_remedy=False),
    "remote_lookup": Case("tf_data_cases", "map(look_up)"),
    "slow_generator": Case("tf_data_cases", "from_generator(labels)", has_remedy=False),
    "cheap_map": Case("tf_data_cases", "map(scale)"),
    "late_resize": Case("tf_data_cases", "map(jitter_colours)"),
    "three_faults": Case("tf_data_cases", "map(jitter_colours)"),
    "reader_large_jpegs": Case("reader_cases", "decode"),
    "reader_augmentation": Case("reader_cases", "augment"),
    "reader_tiny_shards": Case("reader_cases", "read"),
    "torch_late_resize": Case("torch_cases", "JitterColours"),
    "torch_short_epochs": Case("torch_cases", "load(RemotePhotos)"),
    "nothing_to_gain": Case("tf_data_cases", None, has_remedy=False),
}


class Fixes:
    """What a user has of a plan: each change's kind, its functions, and the words of its `how`."""

    def __init__(self, changes: Sequence[Change] = ()) -> None:
        self._changes, self._used = changes, set()

    def of(self, *kinds: str, function: str | None = None) -> list[Change]:
        """The changes of those kinds, in order. To ask for one is to promise to apply it."""
        found = [
            change
            for change in self._changes
            if change.kind in kinds and function in (None, *change.functions)
        ]
        self._used.update(found)
        return found

    def arguments(self, *kinds: str, function: str | None = None) -> dict[str, Any]:
        """The keywords that those changes say to pass."""
        return _keywords(self.of(*kinds, function=function))

    def batch_arguments(self) -> dict[str, Any]:
        """A batch is made parallel as a map is, but it has no function to name."""
        found = [each for each in self._changes if each.kind == "serial_map" and not each.functions]
        self._used.update(found)
        return _keywords(found)

    def reordered(self, names: Sequence[str], *, shrinks: str, casts: str) -> list[str]:
        """One step is moved past the others that its change names."""
        names = list(names)
        for change in self.of("resize_first", "cast_later"):
            moved = shrinks if change.kind == "resize_first" else casts
            names.remove(moved)
            passed = [place for place, name in enumerate(names) if name in change.functions]
            names.insert(passed[0] if moved == shrinks else passed[-1] + 1, moved)
        return names

    @property
    def left_out(self) -> list[str]:
        return [change.kind for change in self._changes if change not in self._used]


def _keywords(changes: Sequence[Change]) -> dict[str, Any]:
    pairs = re.findall(r"(\w+)=(\d+|True)", " ".join(change.how for change in changes))
    return {key: value == "True" or int(value) for key, value in pairs}
