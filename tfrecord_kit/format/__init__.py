"""What is on disk: record framing, Example, the block index, the manifest and their names."""
