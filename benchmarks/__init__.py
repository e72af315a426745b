"""tfrecord-kit beside its peers. Run `python -m benchmarks --help` in a checkout, on Linux."""
