"""Beam's usual recipe, in which the images themselves are shuffled: SRC DEST [SIZE]."""

import io
import os
import sys
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.io import fileio
from apache_beam.options.pipeline_options import PipelineOptions
from PIL import Image, ImageOps

from benchmarks.contenders.tf_records import JPEG_QUALITY, serialise
from tfrecord_kit.machine import usable_cores


def write(source: Path, dest: Path, size: int | None = None) -> None:
    labels = {folder.name: n for n, folder in enumerate(sorted(source.iterdir()))}
    # DirectRunner would download Prism. Threads beat processes, which each import TensorFlow.
    options = PipelineOptions(
        [],
        runner="FnApiRunner",
        direct_num_workers=int(os.environ.get("NW", usable_cores())),
        direct_running_mode=os.environ.get("MODE", "multi_threading"),
    )
    with beam.Pipeline(options=options) as pipeline:
        _ = (
            pipeline
            | fileio.MatchFiles(f"{source}/*/*.jpg")
            | "SpreadPaths" >> beam.Reshuffle()  # Or one worker would read every file.
            | fileio.ReadMatches()
            | beam.Map(_example, labels, size)
            | "ShuffleExamples" >> beam.Reshuffle()
            | beam.io.WriteToTFRecord(f"{dest}/train.tfrecord")
        )


def _example(file: Any, labels: dict[str, int], size: int | None) -> bytes:
    jpeg = file.read()
    if size:
        image, resized = Image.open(io.BytesIO(jpeg)), io.BytesIO()
        image.draft("RGB", (size, size))
        fitted = ImageOps.fit(image.convert("RGB"), (size, size), Image.Resampling.BILINEAR)
        fitted.save(resized, "JPEG", quality=JPEG_QUALITY)
        jpeg = resized.getvalue()
    return serialise(jpeg, labels[Path(file.metadata.path).parent.name])


if __name__ == "__main__":
    write(Path(sys.argv[1]), Path(sys.argv[2]), *map(int, sys.argv[3:]))
