"""Runs any iterable of batches as a training loop would, and looks inside a PyTorch DataLoader."""
