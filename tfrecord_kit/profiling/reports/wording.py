"""The verdict and the caveats, as sentences."""

from collections.abc import Sequence

from tfrecord_kit.profiling.measuring.diagnosis import Diagnosis
from tfrecord_kit.profiling.measuring.timings import Pass
from tfrecord_kit.profiling.results import TargetFigures


def figure(number: float) -> str:
    return (
        f"{number:,.0f}" if number >= 100 else f"{number:.1f}" if number >= 1 else f"{number:.2g}"
    )


def verdict(diagnosis: Diagnosis, target: TargetFigures | None) -> str:
    cores = f"{diagnosis.cores_in_use:.1f} of {diagnosis.cores} cores in use"
    why = {
        "cpu": "is short of CPU",
        "storage": "waits on storage",
        "waiting": "waits on something other than the CPU",
        "not_parallel": "isn't parallel enough",
    }[diagnosis.cause]
    limit = f"{diagnosis.bottleneck} limits it and {why} ({cores})."
    rate = f"{figure(diagnosis.images_per_s)} images/s"
    if target is None:
        return f"The pipeline gives {rate}: {limit}"
    consumer = "the target" if target.source == "target" else target.source
    wanted = f"the {figure(target.images_per_s)} that {consumer} takes"
    needs = f"{figure(target.cores_needed)} cores"
    if target.megabytes_per_s_needed:
        needs += f" and {figure(target.megabytes_per_s_needed)} MB/s"
    if target.input_bound:
        return (
            f"Input-bound: the pipeline gives {rate} of {wanted}, so the accelerator would wait "
            f"{target.wait_share:.0%} of the time; {limit} Keeping up needs {needs}."
        )
    return (
        f"Not input-bound: the pipeline gives {rate}, "
        f"{figure(diagnosis.images_per_s / target.images_per_s)}× {wanted}, which needs {needs}."
    )


def caveats(diagnosis: Diagnosis, readers: Sequence[Pass]) -> list[str]:
    """Why the figures may not hold elsewhere. `readers` are the passes of stages that read."""
    notes = []
    if any(stage.first_epoch_only for stage in diagnosis.stages):
        uncached = min(stage.images_per_s for stage in diagnosis.stages if stage.first_epoch_only)
        notes.append(
            "The rate is that of a full cache. The first epoch, or a dataset too large to cache, "
            f"gets at most {figure(min(uncached, diagnosis.images_per_s))} images/s."
        )
    if any(_came_from_page_cache(reader) for reader in readers):
        notes.append(
            "The files came from the page cache, not from a disk. A dataset larger than memory "
            "also needs storage that keeps up."
        )
    if diagnosis.buffered_rate:
        notes.append(
            f"A full buffer served {figure(diagnosis.buffered_rate)} images/s for a while. The "
            "rate given is the one at which it is refilled."
        )
    if diagnosis.cores_used_by_others > max(0.4, 0.15 * diagnosis.cores):
        notes.append(
            f"Other programs used about {diagnosis.cores_used_by_others:.1f} of the "
            f"{diagnosis.cores} cores meanwhile, so the figures are low and less certain."
        )
    return notes


def _came_from_page_cache(reader: Pass) -> bool:
    # A few bytes are always read, from /proc. Reading a bucket counts as neither.
    is_local = reader.file_bytes_per_image * reader.rate > 100_000
    return is_local and reader.disk_bytes_per_image < reader.file_bytes_per_image / 2
