import pytest

from tfrecord_kit.errors import naming_flags, option


@pytest.mark.parametrize(
    ("given", "argument", "flag"),
    [
        (("val_fraction",), "val_fraction=", "--val-fraction"),
        (("task", "regression"), 'task="regression"', "--task regression"),
        (("split_column", ""), 'split_column=""', "--split-column ''"),
        (("first_label", 0), "first_label=0", "--first-label 0"),
        (("overwrite", True), "overwrite=True", "--overwrite"),
        (("xla", False), "xla=False", "--no-xla"),
    ],
)
def test_an_option_is_spelled_as_its_user_would_write_it(given, argument, flag):
    with naming_flags():
        assert option(*given) == flag
    assert option(*given) == argument
