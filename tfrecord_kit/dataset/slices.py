"""The grammar of splits and their slices, which is TFDS's: `train[:10%]+test[100:500]`."""

import re
from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import NamedTuple

from tfrecord_kit.errors import OptionError

_BOUND = r"(?:-?\d[\d_]*(?:shard)?|-?\d*\.?\d+%)"
_SLICE = re.compile(rf"([^\[\]]+)\[(?:({_BOUND})?:({_BOUND})?|(\d{{1,9}})shard)\]")


class Slice(NamedTuple):
    """A split, or a range of its examples in stored order."""

    name: str  # As the user wrote it, without spaces.
    split: str
    begin: str | None = None
    end: str | None = None

    @property
    def is_whole(self) -> bool:
        return self.begin is None and self.end is None

    def bounds(self, shard_counts: Sequence[int]) -> tuple[int, int]:
        """Its first example and the one after its last. Raises ValueError for bad bounds."""
        starts = [0, *accumulate(shard_counts)]
        begin = _position(self.begin, starts) if self.begin else 0
        end = _position(self.end, starts) if self.end else starts[-1]
        if begin > end:
            raise ValueError(f"begins at example {begin:,}, after its end at {end:,}")
        return begin, end


def parse_slices(text: str, splits: Collection[str]) -> list[Slice]:
    """The terms of a sum. A name among `splits` means that split, whatever signs it has."""
    if text in splits:
        return [Slice(text, text)]
    if "+" in text:
        return [each for term in text.split("+") for each in parse_slices(term.strip(), splits)]
    if text == "all":
        return [Slice(name, name) for name in splits]
    if "[" not in text:
        return [Slice(text, text)]
    split, bracket, rest = text.partition("[")
    if not (match := _SLICE.fullmatch(split + bracket + rest.replace(" ", ""))):
        raise OptionError(
            f"{text!r} is no slice. Write one as in train[:10%], train[100:500], train[-50:] or "
            "train[:4shard]."
        )
    name, begin, end, shard = match.group(0, 2, 3, 4)
    if split == "all" and split not in splits:
        if shard or not all(bound.endswith("%") for bound in (begin, end) if bound):
            raise OptionError(
                f"{text!r} may count in each split, or in all of them together. Give percentages, "
                "as in all[:50%], or name the splits, as in train[:100]+test[:100]."
            )
        return [Slice(each + name.removeprefix(split), each, begin, end) for each in splits]
    if shard:
        begin, end = f"{shard}shard", f"{int(shard) + 1}shard"
    return [Slice(name, split, begin, end)]


def _position(bound: str, starts: Sequence[int]) -> int:
    total, size = starts[-1], bound.lstrip("-").replace("_", "")
    from_end = bound.startswith("-") and bool(re.search("[1-9]", size))
    if size.endswith("shard"):
        if (shards := int(size.removesuffix("shard"))) >= len(starts):
            raise ValueError(f"goes past the split's shards, which number {len(starts) - 1:,}")
        return starts[-1 - shards if from_end else shards]
    is_share = size.endswith("%")
    if float(size.rstrip("%")) > (100 if is_share else total):
        raise ValueError(f"goes past the split's examples, which number {total:,}")
    count = round(float(size[:-1]) * total / 100) if is_share else int(size)
    return total - count if from_end else count
