"""DEST: what it holds, which build has claimed it, and how one dataset replaces another.

Only the holder of the lock writes the manifest or deletes. It publishes only shards that it has
just seen, and never deletes those of the manifest. So no manifest ever lacks its shards.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from tfrecord_kit.dataset.publishing import Publication, publish, write_side_files
from tfrecord_kit.dataset.tfds_metadata import tfds_side_files
from tfrecord_kit.errors import DataError, option
from tfrecord_kit.format import naming
from tfrecord_kit.format.manifest import Manifest, StoredFile, find_manifest
from tfrecord_kit.storage import Entry, Storage, base_name, join, map_requests, storage_for
from tfrecord_kit.storage.local import TEMPORARY_PREFIX
from tfrecord_kit.storage.lock import LOCK_PREFIX, Lock

SCRATCH_FOLDER = "scratch"
_CLAIM = "claim.json"
_BUILD = re.compile("[0-9a-f]{8}")


class Claim(NamedTuple):
    build: str
    num_shards: int
    writer: str | None = None  # As in the manifest.
    is_update: bool = False
    base: str | None = None  # The build that the update starts from.


@dataclass(frozen=True, kw_only=True)
class DestinationContents:
    """One look at DEST."""

    files: dict[str, Entry]
    work: set[str]  # The names in _work/.
    claimed_by: str | None
    manifest: Manifest | None

    def lacking(self, files: Iterable[StoredFile | None]) -> list[str]:
        sizes = {name: entry.size for name, entry in self.files.items()}
        return [file.name for file in files if file and sizes.get(file.name) != file.num_bytes]

    def whole_dataset(self, build: str) -> Manifest | None:
        manifest = self.manifest
        if manifest and manifest.build == build:
            return None if self.lacking((*manifest.shards, manifest.index)) else manifest
        return None

    @property
    def is_being_finished(self) -> bool:
        """Whether the job that published the dataset has yet to clear up."""
        build = self.manifest and self.manifest.build
        return self.claimed_by == build if self.claimed_by else build in self.work

    @property
    def lost_tfds_files(self) -> list[str]:
        names = tfds_side_files(self.manifest) if self.manifest else ()
        return [name for name in names if name not in self.files]

    @property
    def builds(self) -> set[str]:
        return set(filter(None, map(naming.build_of, self.files)))


@dataclass(frozen=True)
class Destination:
    path: str

    @property
    def storage(self) -> Storage:
        return storage_for(self.path)

    def file(self, name: str) -> str:
        return join(self.path, name)

    def work_file(self, *names: str) -> str:
        return join(self.path, naming.WORK_FOLDER, *names)

    @property
    def scratch_folder(self) -> str:
        return self.work_file(SCRATCH_FOLDER)

    def clear_scratch(self) -> None:
        if self.storage.stat(self.scratch_folder):
            with self.lock():  # Letting it go removes an empty _work/.
                self.storage.delete_tree(self.scratch_folder)

    def receipt_file(self, build: str, shard_name: str) -> str:
        return self.work_file(build, f"{shard_name}.json")

    def lock(self) -> Lock:
        return Lock(self.work_file())

    def look(self) -> DestinationContents:
        """Refuses a DEST that holds something else."""
        entry = self.storage.stat(self.path)
        if entry and not entry.is_dir:
            raise DataError(f"{self.path}: this is no folder. Choose a new or empty folder.")
        files = {base_name(entry.path): entry for entry in self.storage.list_dir(self.path)}
        has_work = naming.WORK_FOLDER in files
        work = self.storage.list_dir(self.work_file()) if has_work else ()
        claim = self.current_claim() if has_work else None
        manifest = None
        with suppress(DataError):  # With our shards beside it, it is ours but damaged.
            manifest = find_manifest(self.path) if naming.MANIFEST in files else None
        contents = DestinationContents(
            files=files,
            work={base_name(entry.path) for entry in work},
            claimed_by=claim.build if claim else None,
            manifest=manifest,
        )
        if foreign := sorted(_foreign_names(contents)):
            raise DataError(
                f"{self.path}: the folder holds files that `tfrk shard` didn't write, such as "
                f"{foreign[0]}. Choose a new or empty folder."
            )
        return contents

    def current_claim(self) -> Claim | None:
        try:
            return Claim(**json.loads(self.storage.read(self.work_file(_CLAIM), length=1000)))
        except (FileNotFoundError, ValueError, TypeError):
            return None

    def count_receipts(self, build: str) -> int:
        return sum(
            entry.path.endswith(".json") for entry in self.storage.list_dir(self.work_file(build))
        )

    def is_claimed_by(self, build: str) -> bool:
        """False if the build has been published and is done with. Raises if it was displaced."""
        claim = self.current_claim()
        if claim and claim.build == build:
            return True
        manifest = find_manifest(self.path)
        if manifest and manifest.build == build:
            return False
        raise DataError(
            f"{self.path}: another job has taken over this folder, so this one has stopped. "
            "Give each job a folder of its own."
        )

    def lacks(self, build: str, *, overwrite: bool) -> bool:
        """Whether anything is left to write or clear away. Raises if that isn't allowed."""
        contents = self.look()
        if not contents.whole_dataset(build):
            self._refuse_other_builds(contents, build, overwrite)
            return True
        if contents.claimed_by not in (None, build):
            return overwrite
        # _work/ outlasts a job's leftovers, so without it other shards were put here by the user.
        has_stale_files = overwrite and bool(_stale_files(contents, {build}))
        return (
            naming.WORK_FOLDER in contents.files
            or has_stale_files
            or bool(contents.lost_tfds_files)
        )

    def claim(self, claim: Claim, *, overwrite: bool) -> bool:
        """Returns False if the build is published already, and only needed tidying up."""
        build = claim.build
        with self.lock() as lock:
            contents = self.look()
            self._refuse_other_builds(contents, build, overwrite)
            if manifest := contents.whole_dataset(build):
                for name in contents.lost_tfds_files:
                    lock.check()
                    self.storage.write(self.file(name), tfds_side_files(manifest)[name])
                self.finish(contents, lock)
                return False
            if claim.is_update and claim.base != (contents.manifest and contents.manifest.build):
                raise replaced_error(self.path)
            published = set()
            if contents.manifest:
                self._write_side_files(contents.manifest, lock)
                published.add(contents.manifest.build)
            elif naming.MANIFEST in contents.files:  # Damaged, but its shards may be of use.
                published = contents.builds
            if contents.claimed_by != build:
                self.release_claim()
                data = json.dumps(claim._asdict()).encode()
                if not self.storage.create(self.work_file(_CLAIM), data):
                    self.is_claimed_by(build)
                self._sweep(contents, lock, keep={build, _CLAIM, SCRATCH_FOLDER, *published})
        return True

    def release_claim(self) -> None:
        self.storage.delete(self.work_file(_CLAIM))

    def publish(self, publication: Publication, rejects: bytes, lock: Lock) -> None:
        # The list waits in _work/ until the side files are written, and so marks them as due.
        self.storage.write(self.work_file(publication.manifest.build, naming.REJECTS), rejects)
        publish(self.path, publication, lock.check)

    def finish(self, contents: DestinationContents, lock: Lock) -> None:
        """The steps that follow the manifest. Doing them twice does no harm."""
        assert contents.manifest is not None
        self._write_side_files(contents.manifest, lock)
        self._sweep(contents, lock, keep={contents.manifest.build})
        self.storage.delete_tree(self.work_file(contents.manifest.build))

    def _write_side_files(self, manifest: Manifest, lock: Lock) -> None:
        staged = self.work_file(manifest.build, naming.REJECTS)
        try:
            rejects = self.storage.read(staged)
        except FileNotFoundError:
            return
        write_side_files(self.path, manifest, rejects, lock.check)
        self.storage.delete(staged)

    def _sweep(self, contents: DestinationContents, lock: Lock, *, keep: set[str]) -> None:
        """Deletes what we wrote, but for the builds and the names in _work/ that are to stay."""

        def delete(name: str) -> None:
            lock.check()
            self.storage.delete(self.file(name))

        list(map_requests(delete, _stale_files(contents, keep), near=self.path, only_reads=False))
        for name in contents.work - keep:
            lock.check()
            if _BUILD.fullmatch(name) or name == SCRATCH_FOLDER:
                self.storage.delete_tree(self.work_file(name))
            elif name == _CLAIM or name.startswith(TEMPORARY_PREFIX):
                self.storage.delete(self.work_file(name))

    def _refuse_other_builds(
        self, contents: DestinationContents, build: str, overwrite: bool
    ) -> None:
        if overwrite or contents.claimed_by == build:
            return
        hint = ""
        if contents.claimed_by:
            held = "a job with other inputs or options is running here, or was left unfinished"
            if (claim := self.current_claim()) and claim.is_update:
                hint = (
                    f" To finish that update and keep the splits, add {option('update', True)} "
                    "instead."
                )
        elif contents.manifest:
            if contents.manifest.build == build:
                return
            held = "the dataset here was made from other inputs or options"
            hint = f" If only the source has changed, add {option('update', True)} instead."
        elif naming.MANIFEST in contents.files:
            held = "the manifest here is damaged, or comes from a newer tfrecord-kit"
        elif contents.builds - contents.work - {build}:
            held = "there are shards here that were made from other inputs or options"
        else:
            return
        raise DataError(
            f"{self.path}: {held}. Add {option('overwrite', True)} to replace it, or choose "
            f"another folder.{hint}"
        )


def replaced_error(path: str) -> DataError:
    return DataError(
        f"{path}: another job has just replaced the dataset. Give each job a folder of its own."
    )


def _stale_files(contents: DestinationContents, keep: set[str]) -> list[str]:
    return [
        name
        for name, entry in contents.files.items()
        if not entry.is_dir
        and (name.startswith(TEMPORARY_PREFIX) or naming.build_of(name) not in {None, *keep})
    ]


def _foreign_names(contents: DestinationContents) -> Iterable[str]:
    """What stands in the way. Beside a dataset or a job of ours, other files are welcome."""
    manifest = contents.manifest
    if manifest and (manifest.shard_root or not _has_our_shards(manifest)):
        return [naming.MANIFEST]  # Adopted: replacing it would orphan somebody's records.
    if manifest or contents.claimed_by or contents.builds:
        return []
    in_work = [
        join(naming.WORK_FOLDER, name)
        for name in contents.work
        if not (name.startswith((".", LOCK_PREFIX)) or name in (_CLAIM, SCRATCH_FOLDER))
    ]
    return in_work + [
        name
        for name, entry in contents.files.items()
        if not name.startswith(".")
        and not (entry.is_dir and name in (naming.WORK_FOLDER, "lost+found"))
    ]


def _has_our_shards(manifest: Manifest) -> bool:
    return all(naming.build_of(shard.name) == manifest.build for shard in manifest.shards)
