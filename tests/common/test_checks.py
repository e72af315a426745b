from dataclasses import astuple, dataclass

import numpy as np
import pytest

from tfrecord_kit.common.checks import check_choice, check_number, check_whole
from tfrecord_kit.errors import OptionError


@dataclass(frozen=True)
class Options:
    size: int = 1
    share: float | None = None
    kind: str | None = None

    def __post_init__(self):
        check_whole(self, "size", most=9)
        check_number(self, "share", "from 0 to 1", lambda share: 0 <= share <= 1)
        check_choice(self, "kind", ("a", "b"))


def test_numpys_numbers_become_pythons_and_a_default_of_none_passes():
    values = astuple(Options(np.int8(9), np.float32(0.5)))

    assert values == (9, 0.5, None)
    assert [type(value) for value in values[:2]] == [int, float]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("size", value) for value in (0, 10, 2.0, True, "2", None)],
        *[("share", value) for value in (2, float("nan"), "0.5")],
        ("kind", "c"),
    ],
)
def test_a_wrong_value_is_refused_by_the_arguments_name(name, value):
    with pytest.raises(OptionError, match=f"^{name}= must be .*, not {value!r}"):
        Options(**{name: value})
