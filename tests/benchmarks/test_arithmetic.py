import json
import re
from dataclasses import replace

import pytest

from benchmarks.harness.rounds import Row
from benchmarks.harness.samples import Sample, median, spread
from benchmarks.harness.targets import Limit, Slowdown, Speedup
from benchmarks.reports import results
from benchmarks.reports.chart import draw_chart
from benchmarks.reports.manual import update_manual


def turns(*values, peak=1000):
    costs = {"seconds": 2, "cpu_seconds": 3, "peak_bytes": peak, "largest_process_bytes": peak}
    return [Sample(value=value, **costs) for value in values]


def race(name, ours, peer):
    targets = (Speedup(over="peer", at_least=2),)
    row = Row(name=name, title=f"Race {name}", unit="images/s", contenders=dict, targets=targets)
    return results.result_of(row, {"ours": turns(*ours), "peer": turns(*peer)})


def test_an_outlier_moves_the_spread_but_not_the_median():
    assert median(turns(10, 100, 8)) == 10
    assert spread(turns(10, 100, 8)) == pytest.approx(9.2)


@pytest.mark.parametrize(
    ("unit", "measured", "met"), [("images/s", "4.00×", True), ("s", "0.25×", False)]
)
def test_a_higher_rate_is_faster_and_a_longer_time_is_slower(unit, measured, met):
    samples = {"ours": turns(8), "peer": turns(2)}

    speedup = Speedup(over="peer", at_least=2).judge(samples, unit)
    slowdown = Slowdown(of="peer", over="ours", at_most=2).judge(samples, unit)

    assert (speedup.measured, speedup.met) == (measured, met)
    assert (slowdown.measured, slowdown.met) == (measured, not met)


@pytest.mark.parametrize(("unit", "best", "ratio"), [("images/s", "b", 0.5), ("s", "a", 0.25)])
def test_among_several_peers_the_fastest_is_the_one_to_beat(unit, best, ratio):
    samples = {"ours": turns(4), "a": turns(1), "b": turns(8)}

    verdict = Speedup(over=("a", "b")).judge(samples, unit)

    assert verdict.claim == f"ours against {best}, the best peer"
    assert (verdict.measured, verdict.met) == (f"{ratio:.2f}×", None)


def test_no_verdict_is_given_when_a_rival_did_not_run():
    samples = {"ours": turns(4), "a": turns(1)}

    assert Speedup(over=("a", "b"), at_least=1).judge(samples, "s") is None


def test_a_memory_limit_is_held_against_the_worst_turn():
    samples = {"ours": [*turns(1, 1, peak=10**8), *turns(1, peak=6 * 10**8)]}

    verdict = Limit(figure="peak_bytes", at_most=5e8).judge(samples, "s")

    assert (verdict.measured, verdict.target, verdict.met) == ("600.0 MB", "≤ 500.0 MB", False)


def test_a_figure_with_only_an_aim_is_neither_met_nor_missed():
    verdict = Limit(aim=2).judge({"ours": turns(3.5)}, "%")

    assert (verdict.measured, verdict.aim, verdict.met) == ("3.5%", "2%", None)


def test_rows_that_ran_apart_are_merged_and_a_rerun_replaces_its_row(tmp_path):
    first, second, rerun = race("a", [1], [1]), race("b", [9, 6, 3], [2]), race("a", [5], [1])
    for result in (first, second, rerun):
        results.save(result, tmp_path)

    merged = results.load_saved([first.row, second.row, race("never", [1], [1]).row], tmp_path)
    results.write_merged(merged, tmp_path / "all.json")

    rows = json.loads((tmp_path / "all.json").read_text())["rows"]
    assert {row["name"]: row["verdicts"][0]["measured"] for row in rows} == {
        "a": "5.00×",
        "b": "3.00×",
    }


def manual_of(measured, folder):
    page = folder / "benchmarks.md"
    page.write_text("Before\n<!-- results -->\nstale\n<!-- end of results -->\nAfter\n")
    update_manual(measured, page)
    return page.read_text()


def test_the_manual_gets_a_new_table_and_keeps_its_prose(tmp_path):
    text = manual_of([race("a", [2700, 3000, 3300], [2000])], tmp_path)

    line = "| Race a (`a`) | ours | 3,000/s ±10%, 1.0 KB | **1.50×** peer (2,000/s, 1.0 KB) |"
    assert line in text.splitlines()
    assert "stale" not in text
    assert text.startswith("Before\n")
    assert text.endswith("After\n")


def test_each_of_our_contenders_gets_a_line_and_a_peers_figures_stand_once(tmp_path):
    targets = (
        Speedup(over=("slow", "quick"), at_least=9),
        Limit(figure="largest_process_bytes", at_most=1),
        Slowdown(of="ours, too", over="slow", at_most=1),
    )
    row = Row(name="w", title="Write", unit="s", contenders=dict, targets=targets)
    samples = {"ours": turns(2), "ours, too": turns(16), "slow": turns(8), "quick": turns(3)}

    text = manual_of([results.result_of(row, samples)], tmp_path)

    assert [line for line in text.splitlines() if "ours" in line] == [
        "| Write (`w`) | ours | 2 s, 1.0 KB, largest process 1.0 KB "
        "| **1.50×** quick (3 s, 1.0 KB); **4.00×** slow (8 s, 1.0 KB) |",
        "|  | ours, too | 16 s, 1.0 KB | **0.50×** slow |",
    ]
    assert not re.search(r"target|\baim|verdict|MISSED|[≥≤]", text)


def test_the_manual_names_the_rows_that_ran_on_another_day(tmp_path):
    days = {"a": "2001-01-01", "b": "2002-02-02", "c": "2002-02-02"}
    measured = [replace(race(name, [1], [1]), day=day, machine="M") for name, day in days.items()]

    text = manual_of(measured, tmp_path)

    assert "Measured on 2002-02-02: M.\n\n`a` ran on 2001-01-01: M.\n" in text


def test_the_chart_labels_each_bar_with_its_median(tmp_path):
    draw_chart([race("a", [3100, 3000, 1], [2000])], tmp_path / "chart.svg")

    chart = (tmp_path / "chart.svg").read_text()
    assert all(label in chart for label in ("Race a", "3,000 images/s", "2,000 images/s"))
