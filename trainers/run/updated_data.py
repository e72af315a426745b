"""What it means for a run that `tfrk shard --update` has changed its data."""

from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.errors import option
from tfrecord_kit.format.manifest import Changes


def changes_since(build: str, data: StoredDataset) -> list[Changes]:
    """The changes of each update since `build`: none if `data` didn't come from that build."""
    updates = data.manifest.updates if data.manifest else ()
    if not updates or updates[-1].build != data.build:  # A repaired copy has another.
        return []
    first = next((n for n, update in enumerate(updates) if update.base == build), len(updates))
    return [update.changes for update in updates[first:]]


def how_to_go_on(changes: list[Changes], data: StoredDataset, checkpoint: str) -> str:
    lines = "".join(f"  {change}\n" for change in changes if change != Changes())
    return (
        f"{data.root} has been updated since this run began, so the run can't resume:\n{lines}"
        f"To go on from its weights, give a new {option('out')} and {option('weights', checkpoint)}"
    )
