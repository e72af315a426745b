import multiprocessing

import pytest


@pytest.fixture
def new_children():
    """Lists this test's child processes. An earlier test's loader may still await collection."""
    before = set(multiprocessing.active_children())
    return lambda: set(multiprocessing.active_children()) - before
