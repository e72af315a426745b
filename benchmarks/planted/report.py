"""The runs as a Markdown table, and whether they meet each condition."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from benchmarks.planted.cases import CASES

Run = dict[str, Any]

_HEADER = ("case", "right stage", "rate against the loop", "plan", "stated", "applied", "seconds")


def table(runs: Sequence[Run]) -> Iterator[str]:
    for cells in (_HEADER, ["---"] * len(_HEADER), *map(_cells, runs)):
        yield f"| {' | '.join(cells)} |"


def verdicts(runs: Sequence[Run]) -> list[tuple[bool, str]]:
    """A condition that none of the runs bears on is left out."""

    def share(
        condition: str, among: list[Run], holds: Callable[[Run], object], least: float = 1.0
    ) -> list[tuple[bool, str]]:
        misses = [run["case"] for run in among if not holds(run)]
        good = len(among) - len(misses)
        text = f"{condition}: {good} of {len(among)}."
        text += f" Missed by {', '.join(dict.fromkeys(misses))}." if misses else ""
        return [(good / len(among) >= least, text)] if among else []

    remedies = [run for run in runs if CASES[run["case"]].has_remedy]
    faulty = [run for run in runs if CASES[run["case"]].stage]
    sound = [run for run in runs if not CASES[run["case"]].stage]
    late = [run for run in runs if run["case"].endswith("late_resize")]
    gains = ", ".join(f"{run['move_alone']:.2f}×" if run["move_alone"] else "none" for run in late)
    return [
        *share("Each case that has a remedy gets a plan", remedies, _kinds),
        *share(
            "A plan, applied by hand, gains within 25% of what was stated",
            list(filter(_kinds, runs)),
            lambda run: abs((run["applied"] or 0) / run["plan"]["speedup"] - 1) <= 0.25,
        ),
        *share(
            f"A late resize is moved, and that alone gains over 2× ({gains})",
            late,
            lambda run: (run["move_alone"] or 0) > 2,
        ),
        *share(
            "The rate is within 15% of a plain loop's in 9 runs of 10",
            list(runs),
            lambda run: abs(_rate_error(run)) <= 0.15,
            least=0.9,
        ),
        *share(
            "A pipeline with nothing to gain gets no advice",
            sound,
            lambda run: not (_kinds(run) or run["advice"]),
        ),
        *share("The planted stage is named in 9 runs of 10", faulty, _is_named, least=0.9),
    ]


def _cells(run: Run) -> list[str]:
    kinds, applied = _kinds(run), run["applied"]
    by_hand = f"no code for {', '.join(run['left_out'])}" if run["left_out"] else ""
    return [
        f"`{run['case']}`",
        "" if not CASES[run["case"]].stage else "yes" if _is_named(run) else f"no: {run['named']}",
        f"{_rate_error(run):+.0%}".replace("-", "−"),
        ", ".join(f"`{kind}`" for kind in kinds) or "none",
        f"{run['plan']['speedup']:.2f}×" if kinds else "",
        f"{applied:.2f}×" if applied else by_hand,
        f"{run['seconds']:.0f}",
    ]


def _kinds(run: Run) -> list[str]:
    return [change["kind"] for change in run["plan"]["changes"]]


def _is_named(run: Run) -> bool:
    return run["named"] == CASES[run["case"]].stage


def _rate_error(run: Run) -> float:
    return run["images_per_s"] / statistics.fmean(run["plain_rates"]) - 1
