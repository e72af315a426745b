"""Inspect, verify, repair and adopt any TFRecords, with no need of TensorFlow."""
