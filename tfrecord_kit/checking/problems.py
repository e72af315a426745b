"""One thing that is wrong, and a list of them that can't grow without end."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

MAX_LISTED = 100_000


class Problem(NamedTuple):
    shard: str  # The file's path within the dataset.
    reason: str  # Continues the file's name, or the words "record 7 at byte 123".
    record: int | None = None  # Counted from 0, with a damaged range as one.
    offset: int | None = None  # In a compressed shard, of the decompressed bytes.
    ids: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.record is None:
            return f"{self.shard} {self.reason}"
        ids = f" ({', '.join(self.ids)})" if self.ids else ""
        return f"{self.shard}: record {self.record} at byte {self.offset}{ids} {self.reason}"


@dataclass
class Problems:
    listed: list[Problem] = field(default_factory=list)
    count: int = 0

    def add(self, problem: Problem) -> None:
        self.count += 1
        if len(self.listed) < MAX_LISTED:
            self.listed.append(problem)

    def extend(self, problems: Iterable[Problem], *, unlisted: int = 0) -> None:
        for problem in problems:
            self.add(problem)
        self.count += unlisted

    @property
    def unlisted(self) -> int:
        return self.count - len(self.listed)

    def as_json(self) -> list[dict[str, Any]]:
        return [problem._asdict() for problem in self.listed]

    def lines(self) -> Iterator[str]:
        yield from (f"{problem}." for problem in self.listed)
        if self.unlisted:
            yield f"... and {self.unlisted:,} more."
