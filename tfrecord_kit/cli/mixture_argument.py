"""DATA on the command line: one dataset's path, or several as PATH=WEIGHT."""

from typing import Any

import click


def _dataset_or_mixture(_context: Any, _parameter: Any, words: tuple[str, ...]) -> Any:
    if len(words) < 2:  # A lone path may have a sign in its name.
        return next(iter(words), None)
    weights: dict[str, float] = {}
    for word in words:
        path, _, weight = word.rpartition("=")
        try:
            if not path or path in weights:
                raise ValueError(word)
            weights[path] = float(weight)
        except ValueError:
            raise click.BadParameter(
                f"to mix datasets, give each once as PATH=WEIGHT, not {word!r}. Quote a glob."
            ) from None
    return weights


def data_argument(*, required: bool = True) -> Any:
    return click.argument("data", nargs=-1, required=required, callback=_dataset_or_mixture)


def words_of(data: str | dict[str, float]) -> list[str]:
    """DATA as it would be typed again."""
    return [data] if isinstance(data, str) else [f"{p}={weight:g}" for p, weight in data.items()]
