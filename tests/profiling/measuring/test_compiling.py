"""Real compilations, on a clock that only the passes advance."""

from types import SimpleNamespace

import numba
import pytest

from tfrecord_kit.profiling.measuring import budget
from tfrecord_kit.profiling.measuring.compiling import (
    StillCompilingError,
    compiling_for,
    once_compiled,
)
from tfrecord_kit.profiling.measuring.probe import NoElementsError


@pytest.mark.parametrize("gives_up", [False, True])
def test_a_pass_that_met_the_compiler_is_made_again_and_costs_nothing(monkeypatch, gives_up):
    passes = []
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: 5.0 * len(passes)))
    kernel, limit = numba.njit(lambda x: x), budget.Budget(100)

    def time_pass():
        passes.append(kernel(1))
        if gives_up and len(passes) == 1:
            raise NoElementsError
        return len(passes)

    assert (once_compiled(time_pass, limit), limit.spent) == (2, 5)
    assert (once_compiled(time_pass, limit), limit.spent) == (3, 10)


def test_a_pass_that_can_be_spared_compiles_only_while_there_is_time():
    kernel = numba.njit(lambda x: x)

    with pytest.raises(StillCompilingError):
        compiling_for(-1, lambda: kernel(1))
    assert compiling_for(600, lambda: kernel(1)) == compiling_for(-1, lambda: kernel(1)) == 1
