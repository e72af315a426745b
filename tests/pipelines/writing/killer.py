"""Runs one job again and again, each time killed just before a later change to its DEST.

    python -m tests.pipelines.writing.killer SRC START_FROM FOLDER OPTIONS_AS_JSON [STEP]

FOLDER/0, FOLDER/1... begin as copies of START_FROM. The last holds a run that wasn't killed.
"""

import itertools
import json
import os
import shutil
import signal
import sys

from pipelines import shard_images
from tests.pipelines.quick_beam import spare_repeated_work


def run_until(change, src, dest, options):
    changes = itertools.count()

    def kill_in_time(event, arguments):
        if event not in ("os.rename", "os.link", "os.remove", "os.rmdir"):
            return
        path = str(arguments[1 if event in ("os.rename", "os.link") else 0])
        # rmtree names its files relative to their folder.
        matters = path.startswith(dest) or not os.path.isabs(path)
        if matters and ".tfrk-partial" not in path and next(changes) == change:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(kill_in_time)
    shard_images(src, dest, **options)


def main(src, start_from, folder, options, step="1"):
    spare_repeated_work()
    for change in itertools.count(0, int(step)):
        dest = shutil.copytree(start_from, f"{folder}/{change}")
        if not (child := os.fork()):  # Far quicker than importing Beam each time.
            run_until(change, src, dest, json.loads(options))
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != -signal.SIGKILL:
            sys.exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
