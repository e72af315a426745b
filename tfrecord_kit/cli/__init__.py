"""The `tfrk` command. Each module parses, calls and prints, and imports what is heavy late."""

OWN_PROCESS = "own process"
"""Click's `obj` where the process was started for this command, and not by a caller of it."""
