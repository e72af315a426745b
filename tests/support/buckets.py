"""Looks at datasets in the emulator's buckets."""

import json

import google_crc32c


def objects_in(bucket, prefix):
    """One consistent view, even while a job runs."""
    with bucket.server.emulator.lock:
        names = bucket.names(f"{prefix}/")
        return {name.removeprefix(f"{prefix}/"): bucket.get(name) for name in names}


def whole_build(objects):
    """The build of the manifest, None if there is none, or "damaged" if it lacks a file."""
    if "manifest.json" not in objects:
        return None
    manifest = json.loads(objects["manifest.json"])
    whole = all(
        file["name"] in objects and google_crc32c.value(objects[file["name"]]) == file["crc32c"]
        for file in (*manifest["shards"], manifest["index"])
    )
    return manifest["build"] if whole else "damaged"
