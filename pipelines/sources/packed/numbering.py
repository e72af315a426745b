"""Checks by their numbers that a download has each of its files once."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tfrecord_kit.common.text import plural
from tfrecord_kit.dataset.record_files import numbering_gaps, numbering_of
from tfrecord_kit.errors import DataError
from tfrecord_kit.storage import base_name
from tfrecord_kit.storage.archives.kinds import archive_stem, is_part

_RANGE = re.compile(r"\{(\d{1,7})\.\.(\d{1,7})\}")  # As WebDataset writes 0.tar to 9.tar.
_HUB_HASH = re.compile(r"(?<=-of-\d{5})-[0-9a-f]{16}")
_COPY_MARK = re.compile(r"( ?\(\d+\)|[ _-]+copy( \d+)?)+$", re.IGNORECASE)
_COUNTED = re.compile(r"(.*\D)(\d{1,7})((?:\.[a-z]\w*)+)")


def expand_range(pattern: str) -> Iterator[str] | None:
    """The paths of a range such as train-{000..127}.tar, or None if it has none."""
    if not _RANGE.search(pattern):
        return None
    before, first, last, after = _RANGE.split(pattern, maxsplit=1)
    return (f"{before}{n:0{len(first)}d}{after}" for n in range(int(first), int(last) + 1))


def check_none_twice(paths: Sequence[str]) -> None:
    """Refuses an older upload, a browser's second download, or a tar beside its compressed self."""
    firsts: dict[object, str] = {}
    stems = {
        path: archive_stem(path) or path.rpartition(".")[0] for path in paths if not is_part(path)
    }
    known = set(stems.values())
    for path, stem in stems.items():
        numbering, original = numbering_of(path), _COPY_MARK.sub("", stem)
        stem = original if original in known else stem
        key = (numbering.prefix, int(numbering.number)) if numbering else stem
        if (first := firsts.setdefault(key, path)) != path:
            raise DataError(
                f"{path}: it is named like a second copy of {base_name(first)}, so its images "
                "would be read twice. Remove the stale one, or give a pattern that leaves it out."
            )


def check_no_gaps(paths: Sequence[str]) -> None:
    with_totals = [_HUB_HASH.sub("", path) for path in paths if numbering_of(path)]
    counted = [path for path in paths if not numbering_of(path)]
    if gaps := [*numbering_gaps(with_totals), *_counting_gaps(counted)]:
        raise missing_error(gaps, "By the numbers of the others")


def missing_error(paths: Sequence[str], evidence: str) -> DataError:
    return DataError(
        f"{paths[0]}: there is no such file. {evidence}, the source lacks "
        f"{plural(len(paths), 'file')}. Finish the download, or give a pattern such as "
        f"'FOLDER/**/*.{paths[0].rpartition('.')[2]}' to shard only what is there."
    )


def _counting_gaps(paths: Sequence[str]) -> Iterator[str]:
    """0000, 0001 and 0003 lack one. 2019 and 2021 don't, nor do 0, 500 and 1000."""
    series: dict[str, dict[int, re.Match[str]]] = defaultdict(dict)
    for match in filter(None, map(_COUNTED.fullmatch, paths)):
        series[match[1]][int(match[2])] = match
    everywhere = [number for numbers in series.values() for number in numbers]
    # Shards that were counted together may have been dealt out to the splits.
    dealt = set(everywhere) if len(set(everywhere)) == len(everywhere) else set()
    counts_from_0 = 0 in everywhere
    for prefix, numbers in series.items():
        _, digits, ending = numbers[min(numbers)].groups()
        # If another series counts from 0, one that starts at 1 has lost its first.
        first = 0 if min(numbers) == 1 and counts_from_0 else min(numbers)
        span = range(first, max(numbers) + 1)
        if (digits.startswith("0") or digits == "1") and len(span) <= 2 * len(numbers):
            gaps = (n for n in span if n not in numbers and n not in dealt)
            yield from (f"{prefix}{n:0{len(digits)}d}{ending}" for n in gaps)
