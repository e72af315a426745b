"""Runs of the profiler that take no time, and never run out of it."""

import pytest

from tfrecord_kit.common.machine import has_tensorflow
from tfrecord_kit.profiling.measuring.budget import Budget

# The same for a process of its own, whatever its --seconds.
BRIEF = """
from tfrecord_kit.profiling.measuring.budget import Budget
Budget.pass_seconds = lambda *_, **__: 0.01
Budget.left = 900.0
"""


@pytest.fixture
def brief(monkeypatch):
    """Passes are as short as can be whatever the budget, so a test can afford a generous one."""
    monkeypatch.setattr(Budget, "pass_seconds", lambda *_, **__: 0.01)
    if has_tensorflow():
        monkeypatch.setattr("tfrecord_kit.profiling.subjects.any_pipeline._COUNTING_SECONDS", 600)
