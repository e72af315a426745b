"""The rows. Each module here lists its own in `ROWS`, and imports nothing heavy."""

from benchmarks.harness.rounds import Row
from benchmarks.rows import (
    checking,
    gcs,
    reading,
    reading_costs,
    scaling,
    similar,
    spatial,
    views,
    writing,
)


def all_rows() -> dict[str, Row]:
    modules = reading, spatial, views, reading_costs, scaling, writing, checking, similar, gcs
    return {row.name: row for module in modules for row in module.ROWS}
