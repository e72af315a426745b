"""Deals groups of images out to splits, so that each split gets its share of each stratum.

The arithmetic is in integers, so that every machine comes to the same result.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, product

Contents = tuple[tuple[int, int], ...]
"""A group's (stratum, images)."""

_ALL = -1  # A stratum that holds every image, which evens out the sizes too.
_MAX_TRADES_TRIED = 300_000


def deal_groups(
    groups: Sequence[Contents], shares: Sequence[float], settled: Sequence[Contents] = ()
) -> list[int]:
    """Each group's split. Among groups that are alike, their order decides.

    `settled` is what each split holds already, and keeps.
    """
    alike: dict[Contents, list[int]] = defaultdict(list)
    for number, contents in enumerate(groups):
        alike[contents].append(number)
    kinds = {_with_total(kind): numbers for kind, numbers in alike.items()}
    totals: Counter[int] = Counter()
    for kind, numbers in kinds.items():
        totals.update({stratum: size * len(numbers) for stratum, size in kind})
    for contents in filter(None, settled):
        totals.update(dict(_with_total(contents)))
    table = _Table(totals, shares)
    for split, contents in enumerate(settled):
        table.count(split, _with_total(contents))
    # The groups that are hardest to place go first, and the small ones fill the gaps.
    for kind in sorted(kinds, key=table.weight_of, reverse=True):
        for number in kinds[kind]:
            table.add(
                min(range(len(shares)), key=lambda split: table.cost(split, kind)), kind, number
            )
    table.trade()
    splits = [0] * len(groups)
    for split, held in enumerate(table.held):
        for numbers in held.values():
            for number in numbers:
                splits[number] = split
    return splits


def _with_total(contents: Contents) -> Contents:
    return (*contents, (_ALL, sum(size for _, size in contents)))


class _Table:
    """Each split's groups. It lowers the sum of count² / (share · total²), least when even."""

    def __init__(self, totals: Counter[int], shares: Sequence[float]) -> None:
        self._weights = {stratum: (1 << 80) // total**2 for stratum, total in totals.items()}
        self._scales = [round((1 << 20) / share) for share in shares]
        self._counts: list[dict[int, int]] = [defaultdict(int) for _ in shares]
        self.held: list[dict[Contents, list[int]]] = [{} for _ in shares]

    def weight_of(self, contents: Contents) -> int:
        return sum(self._weights[stratum] * size**2 for stratum, size in contents)

    def cost(self, split: int, change: Contents) -> int:
        counts, weights = self._counts[split], self._weights
        return self._scales[split] * sum([weights[s] * n * (2 * counts[s] + n) for s, n in change])

    def add(self, split: int, kind: Contents, number: int) -> None:
        self.held[split].setdefault(kind, []).append(number)
        self.count(split, kind)

    def count(self, split: int, contents: Contents) -> None:
        for stratum, size in contents:
            self._counts[split][stratum] += size

    def trade(self) -> None:
        """Moves and swaps groups for as long as that helps, up to a fixed effort."""
        tried, has_helped = 0, True
        while has_helped:
            has_helped = False
            for one, other, given, taken in self._trades():
                if (tried := tried + 1) > _MAX_TRADES_TRIED:
                    return
                if self._gain(one, other, given, taken) > 0:
                    self._move(given, one, other)
                    self._move(taken, other, one)
                    has_helped = True

    def _trades(self) -> Iterator[tuple[int, int, Contents, Contents]]:
        for one, other in combinations(range(len(self.held)), 2):
            ours, theirs = self.held[one], self.held[other]
            for given, taken in product([(), *ours], [(), *theirs]):
                if (not given or given in ours) and (not taken or taken in theirs):
                    yield one, other, given, taken

    def _gain(self, one: int, other: int, given: Contents, taken: Contents) -> int:
        change = dict(given)
        for stratum, size in taken:
            change[stratum] = change.get(stratum, 0) - size
        opposite = tuple((stratum, -size) for stratum, size in change.items())
        return -self.cost(one, opposite) - self.cost(other, tuple(change.items()))

    def _move(self, kind: Contents, source: int, target: int) -> None:
        if not kind:
            return
        self.add(target, kind, self.held[source][kind].pop())
        if not self.held[source][kind]:
            del self.held[source][kind]
        for stratum, size in kind:
            self._counts[source][stratum] -= size
