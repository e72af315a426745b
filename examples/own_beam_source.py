"""Shards the well-rated photos of a catalogue, with a Beam source and a filter of your own.

    python examples/own_beam_source.py catalogue.jsonl out/photos [Beam's options]

Each line of the catalogue is like {"file": "/photos/1.jpg", "species": "owl", "stars": 4}.
"""

import json
import sys

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from pipelines import ShardOptions, SourceImage, WriteImageShards


def main(catalogue, dest, *beam_args):
    # FnApiRunner stays in this process, and WriteImageShards then uses every core.
    with beam.Pipeline(options=PipelineOptions(["--runner=FnApiRunner", *beam_args])) as pipeline:
        (
            pipeline
            | beam.io.ReadFromText(catalogue)
            | beam.Map(json.loads)
            | beam.Filter(lambda row: row["stars"] >= 3)
            | beam.Map(
                lambda row: SourceImage(id=row["file"], path=row["file"], label=row["species"])
            )
            | WriteImageShards(dest, ShardOptions(short_side=256, val_fraction=0.2))
            | beam.Map(
                lambda summary: print(f"{summary.written} written, {summary.rejected} rejected")
            )
        )


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
