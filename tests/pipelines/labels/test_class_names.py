"""Class names that are spelled almost alike."""

import pytest

from pipelines.labels.class_names import doubts_about_spelling


@pytest.mark.parametrize("other", ["SEA ROSE", "sea rose.", "sea_rose", "\uff53ea rose"])
def test_a_second_spelling_is_named_beside_the_first(other):
    (warning,) = doubts_about_spelling(["daisy", "sea rose", other])

    assert f"'sea rose' and {other!r}." in warning


def test_letters_and_numbers_are_classes_of_their_own():
    assert not list(doubts_about_spelling(["A", "a", "1.25", "12.5", "rose", "roses"]))


def test_many_pairs_make_one_short_warning():
    (warning,) = doubts_about_spelling(f"{word}{n}" for n in range(50) for word in ("cat", "Cat"))

    assert "'cat2' and 'Cat2'; and 47 more." in warning
