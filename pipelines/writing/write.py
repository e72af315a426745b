"""The step that writes shards: reuses the finished ones, and shares the rest among the cores."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import replace
from functools import partial

from pipelines.job.context import Job
from pipelines.job.encoder import ImageEncoder
from pipelines.job.monitor import StoppedError
from pipelines.planning.shard_task import ShardSlice, ShardTask
from pipelines.writing.receipt import Receipt, finished_receipt
from pipelines.writing.shard_writer import ShardWriter, write_one_shard
from tfrecord_kit.common.machine import available_memory
from tfrecord_kit.common.processes import Worker, WorkerLostError
from tfrecord_kit.errors import TfrecordKitError, option
from tfrecord_kit.images.storing import WORTH_BULK_BYTES
from tfrecord_kit.storage import is_remote, map_requests

# The codecs release the interpreter's lock, but the Python between their calls holds it.
_CORES_PER_PROCESS = 4
_CORES_PER_PROCESS_FROM_A_BUCKET = 2  # Google's client holds it for much of each read.
# Even two threads wait for it, so a long job has a process for each core, up to a few.
_BYTES_WORTH_A_PROCESS = 400_000_000  # They repay starting it, and loading Numba in it.
_WORK_OF_A_FILE = 15_000  # Its Python takes as long as checking so many bytes.
_MOST_PROCESSES_OF_ONE_CORE = 8
_MEMORY_FOR_A_PROCESS = 500_000_000  # It takes about half, and its images need room too.
# While one shard is flushed or uploaded, the next keeps the cores busy.
_SHARDS_AT_ONCE_ON_DISK = 2
_SHARDS_AT_ONCE_IN_A_BUCKET = 4


def write_shards(
    groups: list[tuple[str, Iterable[ShardSlice]]], *, job: Job
) -> Iterator[tuple[int, Receipt]]:
    """Writes the unfinished shards, and yields every receipt under the key 0, to gather them."""
    tasks = [ShardTask.of(slices) for _, slices in groups]
    job.monitor.begin("Writing", unit="images", total=sum(task.num_rows for task in tasks))
    found = map_requests(
        partial(finished_receipt, job.destination), tasks, near=job.destination.path
    )
    unwritten = []
    for task, receipt in zip(tasks, found, strict=True):
        if receipt is None:
            unwritten.append(task)
        else:
            job.monitor.advance(task.num_rows)
            yield 0, receipt
    if unwritten:
        receipts = WriterPool(job, unwritten).write_all()
        yield from ((0, receipt) for receipt in receipts)


def threads_for_shard(position: int, *, shards: int, processes: int, cores: int) -> int:
    """Shards are even, so they finish in rounds. A short last round gets all the cores too."""
    last_round = shards % processes
    sharing = last_round if position >= shards - last_round else processes
    return -(-cores // sharing)


def _processes_worth_starting(num_bytes: int, cores: int) -> int:
    room = max(available_memory(), 0) // _MEMORY_FOR_A_PROCESS
    most = min(cores, room, _MOST_PROCESSES_OF_ONE_CORE)
    return min(most, num_bytes // _BYTES_WORTH_A_PROCESS)


class WriterPool:
    """Lanes that each write one shard after another, here or in a process of their own."""

    def __init__(self, job: Job, tasks: list[ShardTask]) -> None:
        self._job, self._tasks = job, tasks
        self._cores = job.threads(tasks[0].shard.shards_in_job)
        remote = is_remote(tasks[0].first_path())
        per_process = _CORES_PER_PROCESS_FROM_A_BUCKET if remote else _CORES_PER_PROCESS
        due = [task for task in tasks if not task.kept]
        num_bytes = sum(task.source_bytes for task in due)
        work = num_bytes + _WORK_OF_A_FILE * sum(task.num_rows for task in due)
        worthwhile = _processes_worth_starting(work, self._cores)
        self._processes = min(len(tasks), max(worthwhile, -(-self._cores // per_process)))
        # A cluster's worker goes on to more shards.
        self._in_bulk = num_bytes >= WORTH_BULK_BYTES or not job.owns_machine
        self._positions = iter(range(len(tasks)))
        self._failed = threading.Event()

    def write_all(self) -> list[Receipt]:
        job = self._job
        budget = replace(job.encoder.budget, check_running=lambda: self._advance(0))
        scale = self._tasks[0].shard.value_range
        encoder = replace(job.encoder, budget=budget, in_bulk=self._in_bulk, value_range=scale)
        if self._processes > 1:
            shared = replace(job.encoder.budget, processes=self._processes)
            encoder = replace(encoder, budget=shared)
            return self._run_lanes(lambda: self._write_in_child(encoder), self._processes)
        writer = ShardWriter(job.destination, encoder, threads=self._cores, advance=self._advance)
        remote = is_remote(job.destination.path)
        at_once = _SHARDS_AT_ONCE_IN_A_BUCKET if remote else _SHARDS_AT_ONCE_ON_DISK
        return self._run_lanes(lambda: self._write_here(writer), min(at_once, len(self._tasks)))

    def _run_lanes(self, lane: Callable[[], list[Receipt | None]], count: int) -> list[Receipt]:
        # Not `ordered_map`, which would tell of a failure only after the lanes before it ended.
        with ThreadPoolExecutor(count) as pool:
            try:
                lanes = [pool.submit(lane) for _ in range(count)]
                ended, _ = wait(lanes, return_when=FIRST_EXCEPTION)
                return [receipt for future in ended for receipt in future.result() if receipt]
            finally:
                self._failed.set()

    def _advance(self, count: int) -> None:
        if self._failed.is_set():
            raise StoppedError
        self._job.monitor.advance(count)

    def _write_here(self, writer: ShardWriter) -> list[Receipt | None]:
        return [writer.write(self._tasks[position]) for position in self._positions]

    def _write_in_child(self, encoder: ImageEncoder) -> list[Receipt | None]:
        with closing(Worker("pipelines")) as worker:
            return [self._call(worker, encoder, position) for position in self._positions]

    def _call(self, worker: Worker, encoder: ImageEncoder, position: int) -> Receipt | None:
        job, task = self._job, self._tasks[position]
        threads = threads_for_shard(
            position, shards=len(self._tasks), processes=self._processes, cores=self._cores
        )
        try:
            return worker.call(
                write_one_shard, job.destination, encoder, task, threads, advance=self._advance
            )
        except WorkerLostError as end:
            raise TfrecordKitError(
                f"{task.shard.name}: the process that was writing it {end}, perhaps for lack of "
                f"memory. Run the command again with fewer {option('workers')}: it keeps the "
                "finished shards."
            ) from None
