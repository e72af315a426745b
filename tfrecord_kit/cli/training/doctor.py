"""`tfrk doctor`."""

from typing import Any

import click

from tfrecord_kit.cli.help_pages import SectionedCommand, examples
from tfrecord_kit.cli.output import json_option, show, show_json, show_table
from tfrecord_kit.cli.training.flags import (
    DEVICE_SECTION,
    hardware_flags,
    load_backend,
    take_hardware,
)


@click.command(
    cls=SectionedCommand,
    sections=DEVICE_SECTION,
    epilog=examples("tfrk doctor", "tfrk doctor gs://my-bucket/flowers --strategy tpu"),
)
@click.argument("path", required=False)
@hardware_flags
@json_option
def doctor(path: str | None, as_json: bool, **flags: Any) -> None:
    """Check the versions, the devices and access to PATH, and train for one step.

    For a PATH, such as gs://bucket/data, it reads one file there, and writes and deletes another.
    The step trains on the dataset there, or else on a few made-up images.
    """
    hardware = take_hardware(flags)
    from trainers.backends.choice import choose_backend
    from trainers.diagnostics.doctor import run_checks
    from trainers.diagnostics.versions import installed_versions

    versions, backend = installed_versions(), choose_backend(hardware).name
    if not as_json:
        show_table(["package", "version"], versions.items(), align="<<")
        show()
    checks = []
    for check in run_checks(path, hardware, backend, lambda: load_backend("Training", hardware)):
        checks.append(vars(check))
        if not as_json:  # At once, so that a check that hangs is plain to see.
            first, *rest = check.detail.split("\n")
            show(f"{check.status:<8}{check.name:<21}{first}")
            for line in rest:
                show(" " * 29 + line)
    ok = all(check["status"] != "failed" for check in checks)
    if as_json:
        show_json({"ok": ok, "backend": backend, "versions": versions, "checks": checks})
    if not ok:
        raise click.exceptions.Exit(1)
