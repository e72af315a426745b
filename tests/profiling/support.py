from tfrecord_kit.profiling.advice.candidates import Evidence
from tfrecord_kit.profiling.measuring.diagnosis import Diagnosis
from tfrecord_kit.profiling.measuring.timings import Pass
from tfrecord_kit.profiling.results import StageFigures


def evidence_for(
    subject, slow, *, cause="not_parallel", target_rate=None, image_bytes=768, cpu_ms=0.01
):
    """As if all the time went to the stage `slow`, on 4 cores."""
    names = [cut.traits.name for cut in subject.cuts()]
    assert slow in ("", "all", *names)
    figures = {"images_per_s": 1000, "spread": 0, "cpu_ms_per_image": cpu_ms, "cores_in_use": 1}
    stages = [
        StageFigures(name=n, share=float(slow in (n, "all")), first_epoch_only=False, **figures)
        for n in names
    ]
    diagnosis = Diagnosis(
        images_per_s=1000,
        cpu_seconds_per_image=0.001,
        bottleneck=slow,
        cause=cause,
        stages=tuple(stages),
        cores=4,
        cores_in_use=1,
        cores_used_by_others=0,
        buffered_rate=None,
    )
    timed = Pass(
        images=1000,
        seconds=1,
        cpu_seconds=1,
        images_per_element=4,
        element_bytes_per_image=image_bytes,
    )
    return Evidence(
        diagnosis=diagnosis,
        passes=dict.fromkeys(names, timed),
        first_batch_s=1.0,
        target_rate=target_rate,
    )
