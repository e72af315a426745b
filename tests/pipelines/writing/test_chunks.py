"""How many photos a thread takes at a time."""

from types import SimpleNamespace

import pytest

from pipelines.job.memory import MemoryBudget
from pipelines.writing import shard_writer
from pipelines.writing.chunks import ChunkEncoder

PHOTO = SimpleNamespace(origin=None, size=4_500_000, predicted_bytes=0)


@pytest.mark.parametrize(
    ("processes", "threads", "photos"), [(2, 1, 4), (1, 4, 4), (8, 4, 2), (16, 4, 1), (60, 4, 1)]
)
def test_chunks_grow_only_as_far_as_a_process_may_read_ahead(
    processes, threads, photos, monkeypatch, tmp_path
):
    monkeypatch.setattr(ChunkEncoder, "encode", lambda _, chunk: len(chunk.rows))
    budget = MemoryBudget(check_running=lambda: None, processes=processes)
    writer = shard_writer.ShardWriter(
        None, SimpleNamespace(budget=budget), threads=threads, advance=print
    )
    task = SimpleNamespace(
        shard=SimpleNamespace(has_base=False, records=None),
        num_rows=80,
        rows=lambda: [PHOTO] * 80,
        first_path=lambda: str(tmp_path),
    )

    assert set(writer._encoded_chunks(task)) == {photos}
