from apache_beam.runners.portability.fn_api_runner import worker_handlers
from apache_beam.runners.worker.data_plane import ClosableOutputStream
from apache_beam.runners.worker.statesampler import StateSampler

from pipelines import shard_images
from tests.support.sharding import make_classes


def test_no_stream_between_beams_threads_is_flushed_by_a_timer(tmp_path, monkeypatch):
    # An earlier job may have turned it off. This fails too, if the name has gone.
    monkeypatch.setattr(worker_handlers, "DATA_BUFFER_TIME_LIMIT_MS", 1000)
    create, kinds = ClosableOutputStream.create, set()

    def create_and_note(*arguments):
        stream = create(*arguments)
        kinds.add(type(stream).__name__)
        return stream

    monkeypatch.setattr(ClosableOutputStream, "create", staticmethod(create_and_note))
    threads = ["--direct_num_workers=2", "--direct_running_mode=multi_threading"]

    shard_images(make_classes(tmp_path / "photos", cats=2), tmp_path / "out", beam_args=threads)

    assert kinds == {"SizeBasedBufferingClosableOutputStream"}


def test_no_stage_of_a_local_job_waits_long_for_beams_sampler(tmp_path, monkeypatch):
    monkeypatch.setattr(StateSampler.__init__, "__defaults__", (200,))  # As Beam has it.
    start, periods = StateSampler.start, set()

    def note_and_start(sampler):
        periods.add(sampler.sampling_period_ms)
        start(sampler)

    monkeypatch.setattr(StateSampler, "start", note_and_start)

    shard_images(make_classes(tmp_path / "photos", cats=2), tmp_path / "out")

    assert max(periods) < 10
