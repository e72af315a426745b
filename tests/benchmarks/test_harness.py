import sys
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from benchmarks.__main__ import main
from benchmarks.harness.commands import Command, _TreeWatcher
from benchmarks.harness.context import BenchmarkError, Context
from benchmarks.harness.residents import Call, Stream
from benchmarks.harness.rounds import Row, measure
from benchmarks.harness.written import describe_records
from benchmarks.rows import all_rows
from tests.support.datasets import write_dataset
from tests.support.waiting import wait_for


@pytest.fixture
def race(tmp_path):
    def run(contenders, repeats=1, only=()):
        context = Context(data=tmp_path, out=tmp_path, smoke=True, turn_seconds=0.02)
        row = Row(name="race", title="", unit="s", contenders=lambda _: contenders)
        return measure(row, context, repeats=repeats, only=only)

    return run


def stream(**options):
    return Stream("tests.benchmarks.fakes:batches", options)


def python(code, **options):
    return Command([sys.executable, "-S", "-c", code], **options)


def test_contenders_alternate_and_each_round_starts_with_another(race, tmp_path):
    log = tmp_path / "order"

    race({name: python(f"open({str(log)!r}, 'a').write({name!r})") for name in "abc"}, repeats=3)

    assert log.read_text() == "abc" + "bca" + "cab"


def test_only_the_chosen_contenders_run(race):
    assert list(race({"DALI": python(""), "broken": python("1/0")}, only=["dali"])) == ["DALI"]


def test_a_stream_counts_whole_batches_whatever_the_scale_of_its_pixels(race):
    samples = race({"bytes": stream(), "floats": stream(scale=True)})

    for (turn,) in samples.values():
        assert turn.kind == "batches of 64×8×8×3 with 64 labels"
        assert turn.images % 64 == 0
        assert turn.value == pytest.approx(turn.images / turn.seconds)


@pytest.mark.parametrize(
    ("cheat", "complaint"),
    [
        ({"batch_size": 32}, "delivers batches of 32×8×8×3"),
        ({"brightest": 100}, "other pictures"),
        ({"frozen": True}, "the same batch"),
        ({"count": 9}, "The stream ended"),
    ],
)
def test_a_stream_that_does_other_work_than_its_rival_is_refused(race, cheat, complaint):
    with pytest.raises(BenchmarkError, match=complaint):
        race({"honest": stream(), "cheat": stream(**cheat)})


def test_a_stream_is_stopped_during_a_rivals_turn_and_gone_afterwards(race, tmp_path):
    pid_file, seen = tmp_path / "pid", []

    def look(_printed):
        seen.append(psutil.Process(int(pid_file.read_text())).status())
        return {"kind": "batches of 64×8×8×3 with 64 labels"}

    reader = Stream("tests.benchmarks.fakes:batches_that_leave_their_pid", {"pid_file": pid_file})
    race({"reader": reader, "rival": python("", check=look)}, repeats=2)

    assert seen == [psutil.STATUS_STOPPED] * 2
    assert not psutil.pid_exists(int(pid_file.read_text()))


def test_a_streams_children_are_measured_stopped_and_ended_with_it(race, tmp_path):
    notes, seen = tmp_path / "notes", []

    def look(_printed):
        child = psutil.Process(int(notes.read_text().split()[0]))
        wait_for(lambda: child.status() == psutil.STATUS_STOPPED)  # Only once it is given a core.
        seen.append(child)
        return {"kind": "batches of 256×8×8×3 with 256 labels"}

    reader = Stream("tests.benchmarks.fakes:batches_from_a_child", {"notes": notes})
    (turn,) = race({"reader": reader, "rival": python("", check=look)})["reader"]

    (child,) = seen
    assert turn.cpu_seconds >= 0.035  # Of 0.06, counted in ticks of 0.01.
    assert turn.peak_bytes > turn.largest_process_bytes > 200e6
    assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE
    assert not Path("/dev/shm", notes.read_text().split()[1]).exists()


def test_the_gils_share_is_of_cpu_time_over_all_threads(race):
    (turn,) = race({"mixed": Call("tests.benchmarks.fakes:share_of_the_gil")})["mixed"]

    assert 0 < turn.value < 1
    assert turn.value == pytest.approx(turn.figure("by_the_clocks"), abs=0.1)


def test_a_command_that_fills_a_cache_runs_once_before_its_turns(race, tmp_path):
    log = tmp_path / "runs"

    samples = race({"a": python(f"open({str(log)!r}, 'a').write('.')", warm_up_run=True)})

    assert (log.read_text(), len(samples["a"])) == ("..", 1)


def test_a_call_reports_its_own_figures(race):
    (turn,) = race({"ours": Call("tests.benchmarks.fakes:figures")})["ours"]

    assert (turn.value, turn.images, turn.figure("graph_bytes")) == (2.0, 7, 5000)


def test_a_commands_memory_is_summed_over_its_processes_and_excludes_ours(
    race, tmp_path, monkeypatch
):
    full, seen, poll, polls = tmp_path / "full", tmp_path / "seen", _TreeWatcher._poll, []

    def counted(watcher, process):
        if len(polls) == 4:  # Twice each.
            seen.touch()
        if full.exists():
            polls.append(process)
        return poll(watcher, process)

    monkeypatch.setattr(_TreeWatcher, "_poll", counted)
    # The harness must end the one that is left behind.
    code = (
        "import os, time; r, w = os.pipe(); child = os.fork(); data = b'x' * 60_000_000\n"
        "os.read(r, 1) if child else os.write(w, b'.')\n"
        f"open({str(full)!r}, 'w') if child else time.sleep(600)\n"
        f"while not os.path.exists({str(seen)!r}): time.sleep(0.01)"
    )

    (turn,) = race({"two": python(code)})["two"]

    assert 60e6 < turn.largest_process_bytes < 100e6
    assert 120e6 < turn.peak_bytes < 200e6


def test_a_failing_command_is_reported_with_its_last_words(race):
    with pytest.raises(BenchmarkError, match=r"(?s)status 1.*ZeroDivisionError"):
        race({"broken": python("1/0")})


def test_a_writer_that_lost_a_record_is_refused(tmp_path):
    folder = write_dataset(tmp_path, {"train": [4, 5]})

    assert describe_records(folder, class_counts=[3, 3, 3])["kind"] == "labelled JPEGs of 16×16"
    with pytest.raises(BenchmarkError, match=r"should hold \[3, 3, 4\]"):
        describe_records(folder, class_counts=[3, 4, 3])


def test_prepared_data_is_reused_but_never_when_half_made(tmp_path):
    context = Context(data=tmp_path, out=tmp_path)

    with pytest.raises(ZeroDivisionError):
        context.prepared("set", lambda folder: ((folder / "half").touch(), 1 / 0))
    context.prepared("set", lambda folder: (folder / "whole").touch())
    folder = context.prepared("set", lambda folder: (folder / "again").touch())

    assert [path.name for path in folder.iterdir()] == ["whole"]


def test_missing_data_is_met_with_a_list_of_what_to_put_there(tmp_path):
    arguments = ["write-copy", "--data", str(tmp_path / "none"), "--out", str(tmp_path)]

    result = CliRunner().invoke(main, arguments)

    assert result.exit_code == 1
    assert "flowers_original is missing" in result.output
    assert "MNIST's four IDX files" in result.output


def test_an_unknown_row_is_met_with_the_names_of_the_rows():
    result = CliRunner().invoke(main, ["reed"])

    assert result.exit_code == 2
    assert "read-augment" in result.output


def test_the_manual_describes_every_row():
    manual = (Path(__file__).parents[2] / "docs" / "benchmarks.md").read_text(encoding="utf-8")
    prose = manual.partition("<!-- end of results -->")[2]

    assert [name for name in all_rows() if f"`{name}`" not in prose] == []
