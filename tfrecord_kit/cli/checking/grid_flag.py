"""The check on `--grid`, which `inspect` and `verify` share."""

import click


def png_name(_context: click.Context, _flag: click.Parameter, grid: str | None) -> str | None:
    if grid and not grid.lower().endswith(".png"):
        raise click.UsageError(f"--grid writes a PNG, so its name must end in .png, not {grid!r}.")
    return grid
