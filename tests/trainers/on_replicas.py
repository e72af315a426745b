"""Runs several `tfrk` commands in one new process, whose CPU can still be split into replicas."""

import json
import sys

from tests.support.cli import run

if __name__ == "__main__":
    from trainers import pictures

    for picture in "curves", "learning_rate", "confusion", "predictions":
        setattr(pictures, f"draw_{picture}", lambda *_: b"")
    results = {name: run(*command, "--json") for name, command in json.loads(sys.argv[1]).items()}
    print(json.dumps({name: [each.stdout, each.stderr] for name, each in results.items()}))
