"""Runs `tfrk` commands in new processes, whose CPU can still be split into replicas."""

import gc
import json
import multiprocessing
import os

from tests.support.cli import run
from tests.support.training import leave_out_pictures, mean_colour
from trainers.models import FROM_SCRATCH


def in_new_processes(commands, *environments):
    """One for each environment, all at once. Each gives, by command, its JSON and its stderr."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tensorflow", "keras"])  # Imported once, and not yet started.
    tasks = [(commands, environment) for environment in environments]
    with context.Pool(len(tasks), maxtasksperchild=1) as pool:
        return pool.starmap_async(_run_all, tasks, chunksize=1).get(timeout=500)


def _run_all(commands, environment):
    gc.disable()
    os.environ.update(environment)
    leave_out_pictures(setattr)
    FROM_SCRATCH["convnet"] = mean_colour  # The doctor's.
    results = {name: run(*command, "--json") for name, command in commands.items()}
    return {
        name: (json.loads(each.stdout or "null"), each.stderr) for name, each in results.items()
    }
