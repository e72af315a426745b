"""Beam pipelines of tfrecord-kit, which turn images into TFRecord shards."""
