"""The DataLoader of the peers that read through PyTorch."""

import sys

from torch.utils.data import DataLoader, Dataset, RandomSampler


def endless_loader(examples: Dataset, batch_size: int, workers: int) -> DataLoader:
    """One shuffled epoch after another, so that the workers never run dry."""
    return DataLoader(
        examples,
        batch_size,
        sampler=RandomSampler(examples, num_samples=sys.maxsize),
        num_workers=workers,
        persistent_workers=workers > 0,
        multiprocessing_context="fork" if workers else None,
    )
