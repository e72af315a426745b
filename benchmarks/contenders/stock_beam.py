"""Beam's usual recipe, in which the images themselves are shuffled: SRC DEST."""

import sys
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.io import fileio
from apache_beam.options.pipeline_options import PipelineOptions

from benchmarks.contenders.tensorflow.records import serialise


def write(source: Path, dest: Path) -> None:
    labels = {folder.name: n for n, folder in enumerate(sorted(source.iterdir()))}
    # DirectRunner would download Prism. A second worker is slower: images then go through gRPC.
    with beam.Pipeline(options=PipelineOptions([], runner="FnApiRunner")) as pipeline:
        _ = (
            pipeline
            | fileio.MatchFiles(f"{source}/*/*.jpg")
            | "SpreadPaths" >> beam.Reshuffle()  # Or one worker would read every file.
            | fileio.ReadMatches()
            | beam.Map(_example, labels)
            | "ShuffleExamples" >> beam.Reshuffle()
            | beam.io.WriteToTFRecord(f"{dest}/train.tfrecord")
        )


def _example(file: Any, labels: dict[str, int]) -> bytes:
    return serialise(file.read(), labels[Path(file.metadata.path).parent.name])


if __name__ == "__main__":
    write(Path(sys.argv[1]), Path(sys.argv[2]))
