"""What a row must show, and whether its samples do."""

from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.harness.samples import Sample, Samples, median
from tfrecord_kit.common.text import format_bytes


@dataclass(frozen=True, kw_only=True)
class Verdict:
    claim: str
    measured: str
    target: str
    aim: str = ""
    met: bool | None  # None where there is no target.


def is_rate(unit: str) -> bool:
    return unit.endswith("/s")


def speedup(turns: Sequence[Sample], rivals_turns: Sequence[Sample], unit: str) -> float:
    """How many times as fast as the rival a contender is, by their medians."""
    ratio = median(turns) / median(rivals_turns)
    return ratio if is_rate(unit) else 1 / ratio


def format_figure(value: float, unit: str) -> str:
    if unit.endswith("bytes"):
        return "-" * (value < 0) + format_bytes(abs(value))
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{number}%" if unit == "%" else f"{number} {unit}".strip()


@dataclass(frozen=True, kw_only=True)
class Speedup:
    """How many times as fast `of` is as `over`, or as the fastest of several."""

    over: str | tuple[str, ...]
    of: str = "ours"
    at_least: float | None = None
    aim: float | None = None

    @property
    def rivals(self) -> tuple[str, ...]:
        return (self.over,) if isinstance(self.over, str) else self.over

    def judge(self, samples: Samples, unit: str) -> Verdict | None:
        if not {self.of, *self.rivals} <= samples.keys():
            return None
        ratio, rival = min(
            (speedup(samples[self.of], samples[name], unit), name) for name in self.rivals
        )
        return Verdict(
            claim=f"{self.of} against {rival}" + ", the best peer" * (len(self.rivals) > 1),
            measured=f"{ratio:.2f}×",
            target="" if self.at_least is None else f"≥ {self.at_least:g}×",
            aim="" if self.aim is None else f"{self.aim:g}×",
            met=None if self.at_least is None else ratio >= self.at_least,
        )


@dataclass(frozen=True, kw_only=True)
class Slowdown:
    """How many times as long `of` takes as `over`."""

    of: str
    over: str
    at_most: float

    @property
    def rivals(self) -> tuple[str, ...]:
        return (self.over,)

    def judge(self, samples: Samples, unit: str) -> Verdict | None:
        if not {self.of, self.over} <= samples.keys():
            return None
        ratio = speedup(samples[self.over], samples[self.of], unit)
        return Verdict(
            claim=f"time of {self.of} over {self.over}",
            measured=f"{ratio:.2f}×",
            target=f"≤ {self.at_most:g}×",
            met=ratio <= self.at_most,
        )


@dataclass(frozen=True, kw_only=True)
class Limit:
    """A bound on one figure: a field of Sample, or a key of its `figures`."""

    of: str = "ours"
    figure: str = "value"
    at_most: float | None = None
    at_least: float | None = None
    aim: float | None = None

    @property
    def figure_name(self) -> str:
        return self.figure.removesuffix("_bytes").replace("_", " ")

    def judge(self, samples: Samples, unit: str) -> Verdict | None:
        if self.of not in samples:
            return None
        claim = self.of
        if self.figure != "value":
            unit = "bytes" if self.figure.endswith("_bytes") else ""
            claim += f": {self.figure_name}"
        # Memory runs out on the worst turn, not on the median one.
        turns = samples[self.of]
        worst = max(turn.figure(self.figure) for turn in turns)
        value = worst if unit == "bytes" else median(turns, self.figure)
        bounds = {"≥": self.at_least, "≤": self.at_most}
        within = (self.at_least is None or value >= self.at_least) and (
            self.at_most is None or value <= self.at_most
        )
        return Verdict(
            claim=claim,
            measured=format_figure(value, unit),
            target=", ".join(
                f"{sign} {format_figure(bound, unit)}"
                for sign, bound in bounds.items()
                if bound is not None
            ),
            aim="" if self.aim is None else format_figure(self.aim, unit),
            met=None if self.at_least is None and self.at_most is None else within,
        )


Target = Speedup | Slowdown | Limit
