"""Thin trainers of tfrecord-kit, on top of its reader."""
