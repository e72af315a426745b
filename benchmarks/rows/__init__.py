"""The rows. Each module here lists its own in `ROWS`, and imports nothing heavy."""

from benchmarks.harness.rounds import Row
from benchmarks.rows import checking, gcs, reading, reading_costs, views, writing


def all_rows() -> dict[str, Row]:
    modules = reading, views, reading_costs, writing, checking, gcs
    return {row.name: row for module in modules for row in module.ROWS}
