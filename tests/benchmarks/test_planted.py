import pytest

from benchmarks.planted import report
from benchmarks.planted.cases import Fixes
from tfrecord_kit.profiling.results import Change


def change(kind, how="", *functions):
    return Change(kind=kind, change="", how=how, cost="", functions=functions)


def run_of(**differences):
    return {
        "case": "late_resize",
        "named": "map(jitter_colours)",
        "images_per_s": 114,
        "plain_rates": [90, 110],
        "plan": {"changes": [{"kind": "resize_first"}], "speedup": 4},
        "left_out": [],
        "applied": 3.1,
        "move_alone": 2.1,
        "advice": ["resize_first"],
        "seconds": 30,
    } | differences


NO_PLAN = {"changes": [], "speedup": 1}


@pytest.mark.parametrize(
    ("differences", "missed"),
    [
        ({}, []),
        ({"plan": NO_PLAN, "move_alone": None}, ["Each case", "A late re"]),
        ({"applied": 2.9}, ["A plan, a"]),
        ({"applied": None, "left_out": ["cache"]}, ["A plan, a"]),
        ({"move_alone": 1.9}, ["A late re"]),
        ({"images_per_s": 84}, ["The rate "]),
        ({"named": "batch"}, ["The plant"]),
        ({"case": "nothing_to_gain", "plan": NO_PLAN}, ["A pipelin"]),
    ],
)
def test_each_condition_can_be_missed(differences, missed):
    runs = [run_of(**differences)]

    assert [text[:9] for is_met, text in report.verdicts(runs) if not is_met] == missed
    assert len(list(report.table(runs))) == 3


def test_one_rate_in_ten_may_be_off():
    runs = [run_of(images_per_s=50), *[run_of()] * 9]

    assert all(is_met for is_met, _ in report.verdicts(runs))
    assert not all(is_met for is_met, _ in report.verdicts(runs[:-1]))


def test_a_change_that_a_case_has_no_code_for_is_noticed():
    fixes = Fixes(
        [
            change("resize_first", "", "shrink", "cast", "jitter"),
            change("cast_later", "", "cast", "jitter"),
            change("serial_map", "pass num_parallel_calls=4", "other"),
        ]
    )

    names = fixes.reordered(["decode", "cast", "jitter", "shrink"], shrinks="shrink", casts="cast")

    assert names == ["decode", "shrink", "jitter", "cast"]
    assert fixes.arguments("serial_map", function="jitter") == {}
    assert fixes.left_out == ["serial_map"]


def test_a_parallel_batch_is_applied_apart_from_parallel_maps():
    fixes = Fixes(
        [
            change("serial_map", "pass num_parallel_calls=2"),
            change("serial_map", "pass num_parallel_calls=4", "jitter"),
        ]
    )

    assert fixes.batch_arguments() == {"num_parallel_calls": 2}
    assert len(fixes.left_out) == 1
