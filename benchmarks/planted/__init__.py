"""Plants bottlenecks, and scores the profiler on them. docs/profiling.md gives the method."""
