"""The diagnosis on recorded timings. Nothing here looks at a clock."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfrecord_kit.profiling.measuring.diagnosis import compare_with_target, diagnose
from tfrecord_kit.profiling.measuring.timings import (
    Arrival,
    Pass,
    StageTiming,
    StageTraits,
    rate_between,
    steady_slices,
    summarise,
)
from tfrecord_kit.profiling.reports import wording

# From runs of benchmarks/planted on 2 cores.
RECORDED = json.loads(Path(__file__).with_name("recorded_timings.json").read_text())


def chain(*stages, cores=2, others=0.0):
    """Each stage is (name, images/s, CPU ms per image so far, traits)."""
    timings = []
    for name, rate, cpu_ms, traits in stages:
        inputs = (timings[-1].traits.name,) if timings else ()
        timings.append(
            StageTiming(
                traits=StageTraits(**{"name": name, "inputs": inputs, **traits}),
                images_per_s=rate,
                cpu_seconds_per_image=cpu_ms / 1e3,
                idle_cores=max(0.0, cores - others - rate * cpu_ms / 1e3),
            )
        )
    return diagnose(timings, cores)


READ = {"reads_files": True}
WIDE = {"width": 2}
CPU_BOUND = (("read", 50_000, 0.02, READ), ("decode", 2000, 1.0, WIDE), ("batch", 1800, 1.1, {}))


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: case["case"])
def test_a_planted_bottleneck_is_named_from_its_recorded_timings(case):
    timings = [StageTiming(**t | {"traits": StageTraits(**t["traits"])}) for t in case["timings"]]

    diagnosis = diagnose(timings, cores=2)

    assert (diagnosis.bottleneck, diagnosis.cause) == (case["stage"], case["cause"])


def test_each_stage_is_charged_only_its_own_cpu_time():
    diagnosis = chain(*CPU_BOUND)

    assert [s.cpu_ms_per_image for s in diagnosis.stages] == pytest.approx([0.02, 0.98, 0.1])
    assert (diagnosis.bottleneck, diagnosis.cause) == ("decode", "cpu")


def test_on_many_cores_a_light_serial_stage_outweighs_a_heavy_parallel_one():
    diagnosis = chain(
        ("decode", 30_000, 2.0, {"width": 64}), ("map(flip)", 5000, 2.2, {}), cores=64
    )

    assert (diagnosis.bottleneck, diagnosis.cause) == ("map(flip)", "not_parallel")


def test_of_two_serial_stages_the_slower_is_named_though_it_comes_first():
    diagnosis = chain(("map(a)", 1000 / 0.7, 0.7, {}), ("map(b)", 1000, 1.0, {}))

    assert (diagnosis.bottleneck, diagnosis.cause) == ("map(a)", "not_parallel")


def test_a_wait_that_overlaps_with_its_input_is_charged_in_full():
    diagnosis = chain(
        ("decode", 1000 / 0.3, 0.6, WIDE), ("map(look_up)", 2000, 0.62, {"may_wait": True})
    )

    assert (diagnosis.bottleneck, diagnosis.cause) == ("map(look_up)", "waiting")


def test_a_full_buffer_does_not_hide_slow_storage():
    diagnosis = chain(
        ("read", 300, 0.05, READ | {"fills_buffer": True}),
        ("shuffle", 40_000, 0.02, {}),
        ("decode", 2000, 1.0, WIDE),
    )

    assert (diagnosis.bottleneck, diagnosis.cause) == ("read", "storage")
    assert diagnosis.images_per_s == pytest.approx(300)
    assert "A full buffer served 2,000 images/s" in wording.caveats(diagnosis, [])[0]


def test_one_unlucky_pass_does_not_make_its_stage_the_bottleneck():
    diagnosis = chain(
        ("decode", 2000, 1.0, WIDE), ("flip", 600, 3.0, WIDE), ("batch", 1700, 1.15, {})
    )

    assert diagnosis.bottleneck == "decode"
    assert diagnosis.images_per_s == pytest.approx(1700)


def test_one_lucky_pass_does_not_shift_the_blame_to_the_next_stage():
    diagnosis = chain(
        ("parse", 50_000, 0.034, WIDE),
        ("decode", 11_000, 0.18, WIDE),
        ("resize", 27_000, 0.074, WIDE),
        ("batch", 12_000, 0.163, {}),
    )

    assert diagnosis.bottleneck == "decode"


def test_work_behind_a_full_cache_is_no_bottleneck_but_is_mentioned():
    diagnosis = chain(
        ("decode", 500, 4.0, WIDE | {"first_epoch_only": True}),
        ("cache", 200_000, 0.005, {}),
        ("augment", 9000, 0.22, WIDE),
    )

    assert diagnosis.bottleneck == "augment"
    assert "at most 500 images/s" in wording.caveats(diagnosis, [])[0]


def test_cores_taken_by_other_programs_are_not_mistaken_for_a_lack_of_parallelism():
    diagnosis = chain(("read", 20_000, 0.02, READ), ("decode", 600, 1.0, WIDE), others=1.4)

    assert (diagnosis.bottleneck, diagnosis.cause) == ("decode", "cpu")
    assert "Other programs used about 1.4" in wording.caveats(diagnosis, [])[0]


@pytest.mark.parametrize(("from_disk", "is_noted"), [(0, True), (10_000, False)])
def test_the_page_cache_is_mentioned_only_if_the_disk_was_not_read(from_disk, is_noted):
    reader = Pass(
        images=1000,
        seconds=1,
        cpu_seconds=0.1,
        file_bytes_per_image=10_000,
        disk_bytes_per_image=from_disk,
    )

    assert ("page cache" in str(wording.caveats(chain(*CPU_BOUND), [reader]))) == is_noted


def test_the_verdict_gives_the_wait_and_what_the_target_needs():
    diagnosis = chain(*CPU_BOUND)

    behind, ahead = (compare_with_target(diagnosis, rate, "target", 20_000) for rate in (7200, 900))

    assert (behind.wait_share, behind.cores_needed) == pytest.approx((0.75, 7.92))
    assert wording.verdict(diagnosis, behind).startswith("Input-bound")
    assert "wait 75% of the time" in wording.verdict(diagnosis, behind)
    assert "7.9 cores and 144 MB/s" in wording.verdict(diagnosis, behind)
    assert (ahead.input_bound, ahead.wait_share) == (False, 0)
    assert wording.verdict(diagnosis, ahead).startswith("Not input-bound")


@given(
    st.lists(
        st.tuples(st.floats(1e-2, 1e7), st.floats(0, 1e3), st.sampled_from([{}, READ, WIDE])),
        min_size=1,
        max_size=6,
    )
)
def test_any_timings_give_shares_that_add_up_and_name_the_largest(stages):
    diagnosis = chain(*((f"s{n}", *stage) for n, stage in enumerate(stages)))

    shares = [stage.share for stage in diagnosis.stages]
    assert min(shares) >= 0
    assert sum(shares) in (0, pytest.approx(1))
    assert diagnosis.share(diagnosis.bottleneck) == max(shares)


def arrivals(times):
    return [Arrival(time, time, 10 * count) for count, time in enumerate(times)]


def test_what_a_buffer_served_at_first_is_left_out_of_the_rate():
    ends = steady_slices(arrivals([n / 1000 for n in range(100)] + [n / 10 for n in range(1, 21)]))

    assert rate_between(ends[0], ends[-1]) == pytest.approx(100)


def test_elements_that_come_in_bursts_give_even_slices():
    ends = steady_slices(arrivals([n // 4 + n % 4 / 1000 for n in range(33)]))

    assert [rate_between(*ends[n : n + 2]) for n in range(4)] == pytest.approx([40] * 4)


def test_a_stage_before_a_filter_is_counted_in_the_images_that_are_delivered():
    timed = Pass(images=1000, seconds=1, cpu_seconds=1, slice_rates=(900, 1000, 1100))

    timing = summarise(StageTraits(name="decode"), [timed], scale=0.25)

    assert (timing.images_per_s, timing.cpu_seconds_per_image) == (250, 0.004)
    assert timing.spread == pytest.approx(0.1)
