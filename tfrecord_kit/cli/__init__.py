"""The `tfrk` command. Each module parses, calls and prints, and imports what is heavy late."""
