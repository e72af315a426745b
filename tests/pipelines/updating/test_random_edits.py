"""Whatever is done to the source, and wherever an update is killed, the next one ends rightly."""

import itertools
import random
import shutil
import threading
from collections import defaultdict
from typing import NamedTuple

import pytest

from pipelines import LabelFile, shard_images
from tests.support.archives import make_archive
from tests.support.cli import run
from tests.support.sharding import manifest_of, photo, reject_reasons, stored_lists
from tfrecord_kit.storage.local import LocalStorage

CASES = {
    "folder": ("folder", {"val_fraction": 0.4}),
    "even_folds": ("folder", {"folds": 3, "stratify": True, "min_shards": 2}),
    "archive": ("tar.gz", {"val_fraction": 0.4, "stratify": True}),
    "groups": ("table", {"folds": 3}),
    "even_groups_of_tags": ("table", {"val_fraction": 0.4, "stratify": True, "task": "multilabel"}),
}


class Photo(NamedTuple):
    number: int  # Stays through renaming and editing.
    data: bytes
    label: str
    group: str
    site: str


class Source:
    def __init__(self, folder, kind, seed):
        self.folder, self.kind, self.chance = folder, kind, random.Random(seed)
        self.numbers = itertools.count()
        self.photos, self.bin, self.on_disk = {}, [], {}
        for _ in range(40):
            self.add()

    def put(self, item):
        self.photos[f"{item.label}/{next(self.numbers)}.jpg"] = item

    def take(self):
        return self.photos.pop(self.chance.choice(sorted(self.photos)))

    def some_label(self):
        return self.chance.choice("mnop" if self.chance.random() < 0.9 else "abxyz")

    def add(self):
        number, pick = next(self.numbers), self.chance.randrange
        site = f"site{pick(2 + number // 20)}"
        self.put(Photo(number, photo(number), self.some_label(), f"g{pick(number + 1) // 2}", site))

    def remove(self):
        self.bin.append(self.take())

    def bring_back(self):
        if self.bin:
            self.put(self.bin.pop(0))

    def rename(self):
        self.put(self.take())

    def relabel(self):
        self.put(self.take()._replace(label=self.some_label()))

    def swap(self):
        one, other = self.chance.sample(sorted(self.photos), 2)
        first, second = self.photos[one], self.photos[other]
        self.photos[one] = second._replace(label=first.label)
        self.photos[other] = first._replace(label=second.label)

    def retouch(self, id):
        self.photos[id] = self.photos[id]._replace(data=photo(next(self.numbers)))

    def edit(self, published):
        """An image that is both renamed and retouched between two updates is a new one."""
        kinds = [self.add, self.add, self.remove, self.bring_back, self.rename, self.relabel]
        for _ in range(self.chance.randrange(1, 7)):
            self.chance.choice([*kinds, self.swap])()
        return [id for id, item in sorted(self.photos.items()) if published.get(id) == item]

    def shard(self, dest, **options):
        files = {id: item.data for id, item in self.photos.items()} | {"m/blank.jpg": b""}
        src = self.folder / "photos"
        if self.kind == "tar.gz":
            src = make_archive(self.folder / "photos.tar.gz", files)
            return shard_images(src, dest, **options)
        for id in self.on_disk.keys() - files.keys():
            (src / id).unlink()
        for id, data in files.items() - self.on_disk.items():
            (src / id).parent.mkdir(parents=True, exist_ok=True)
            (src / id).write_bytes(data)
        self.on_disk = files
        if self.kind == "table":
            rows = [f"{id},{p.label},{p.group},{p.site}" for id, p in self.photos.items()]
            table = self.folder / "labels.csv"
            table.write_text("\n".join(["path,label,patient,site", "m/blank.jpg,m,,", *rows]))
            options["labels"] = LabelFile(table, group_column="patient", columns=["site"])
        return shard_images(src, dest, **options)


def kill(job, dest, change, monkeypatch):
    """Leaves `dest` as it was just before the job's change of that number, as a kill would."""
    frozen, changes, one_at_a_time = dest.with_name("frozen"), itertools.count(), threading.RLock()
    of_the_dead = shutil.ignore_patterns("lock-*", ".tfrk-partial-*")

    def watched(method):
        def change_storage(*arguments):
            with one_at_a_time:
                if next(changes) == change:
                    shutil.copytree(dest, frozen, ignore=of_the_dead)
                return method(*arguments)

        return change_storage

    with monkeypatch.context() as patch:
        for name in ("write", "create", "copy", "delete", "delete_tree"):
            patch.setattr(LocalStorage, name, watched(getattr(LocalStorage, name)))
        job()
    if frozen.exists():
        shutil.rmtree(dest)
        frozen.rename(dest)


def examples_in(dest):
    manifest = manifest_of(dest)
    sites = manifest.columns["site"].categories if manifest.columns else None
    return {
        id: (r["image"][0], manifest.classes[r["label"][0]], sites and sites[r["site"][0]])
        for id, r in stored_lists(dest).items()
    }


def check_random_edits(tmp_path, monkeypatch, kind, options, seed, rounds):
    source, dest = Source(tmp_path, kind, seed), tmp_path / "out"
    options = options | {"shard_size": 6000, "update": True, "allow_removals": True}
    splits, classes, published = defaultdict(set), (), {}

    def wanted():
        sites = kind == "table"
        return {id: (p.data, p.label, p.site if sites else None) for id, p in source.photos.items()}

    def note_dataset():
        nonlocal classes, published
        published = dict(source.photos)
        for id, record in stored_lists(dest).items():
            splits[published[id].number].add(record["split"])
            if kind == "table":
                splits[published[id].group].add(record["split"])
        assert all(len(places) == 1 for places in splits.values())
        assert manifest_of(dest).classes[: len(classes)] == classes
        classes = manifest_of(dest).classes

    source.shard(dest, **options | {"update": False, "allow_removals": False})
    note_dataset()
    for _ in range(rounds):
        before = examples_in(dest)
        source.retouch(retouched := source.chance.choice(source.edit(published)))
        change = source.chance.randrange(35)
        kill(lambda: source.shard(dest, **options), dest, change, monkeypatch)
        assert examples_in(dest) in (before, wanted())
        if examples_in(dest) == wanted():
            note_dataset()
        if source.chance.random() < 0.5:
            source.photos[retouched] = published[retouched]
            source.edit(published)

        before = examples_in(dest)
        changes = source.shard(dest, **options).changes

        assert examples_in(dest) == wanted()
        assert len(before) + changes.added - changes.removed == len(wanted())
        assert reject_reasons(dest) == {"m/blank.jpg": "empty"}
        note_dataset()
        verified = run("verify", dest)
        assert verified.exit_code == 0, verified.output
        assert len(list(dest.glob("*.tfrecord-*"))) == len(manifest_of(dest).shards)
        assert not (dest / "_work").exists()
    assert source.shard(dest, **options).unchanged


@pytest.mark.parametrize("seed", range(len(CASES)), ids=list(CASES))
def test_random_edits_and_kills_end_with_the_source_and_move_no_image(tmp_path, monkeypatch, seed):
    check_random_edits(tmp_path, monkeypatch, *list(CASES.values())[seed], seed, rounds=3)
