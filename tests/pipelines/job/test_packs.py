import pickle
import tempfile

from pipelines import shard_images
from pipelines.job import packs
from pipelines.job.packs import PackStore, for_another_process
from tests.support.sharding import make_classes

LISTS = [[f"{n}/{m}" for m in range(100)] for n in range(5)]


def test_a_local_pack_is_small_and_gives_its_list_from_memory_or_from_the_file(monkeypatch):
    monkeypatch.setattr(packs, "_ITEMS_IN_MEMORY", 200)
    store = PackStore(is_local=True)

    made = [pickle.loads(pickle.dumps(store)).pack(items) for items in LISTS]

    assert max(map(len, made)) < 120
    assert [pickle.loads(pack) for pack in made] == LISTS
    assert [pickle.loads(pack) is items for pack, items in zip(made, LISTS, strict=True)] == [
        *[True] * 2,
        *[False] * 3,
    ]


def test_a_pack_for_another_process_outlasts_its_store():
    store = PackStore(is_local=True)
    pack = for_another_process(store.pack(LISTS[0]))

    store.clear()

    assert pickle.loads(pack) == LISTS[0]


def test_with_no_temporary_folder_a_pack_holds_its_list(monkeypatch, tmp_path):
    monkeypatch.setattr(packs, "_ITEMS_IN_MEMORY", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))

    assert PackStore(is_local=True).pack(LISTS[0]) == pickle.dumps(LISTS[0])


def test_a_job_and_its_update_give_the_same_files_when_their_packs_spill(monkeypatch, tmp_path):
    photos = make_classes(tmp_path / "photos", cats=6, dogs=6)
    late, waiting = min((photos / "cats").iterdir()), tmp_path / "waiting"
    options = {"val_fraction": 0.3, "stratify": True, "update": True}

    def written(dest):
        late.rename(waiting)
        shard_images(photos, dest, **options)
        waiting.rename(late)
        assert shard_images(photos, dest, **options).changes.added == 1
        return {file.name: file.read_bytes() for file in dest.iterdir()}

    in_memory = written(tmp_path / "a")
    monkeypatch.setattr(packs, "_ITEMS_IN_MEMORY", 0)

    assert written(tmp_path / "b") == in_memory
