import json

from tests.support.cli import run_process
from tests.support.sharding import make_classes, photo


def test_a_local_job_loads_no_cloud_client_and_no_other_source(tmp_path):
    photos = make_classes(tmp_path / "photos", cats=1)
    timed = {"PYTHONPROFILEIMPORTTIME": "1"}

    done = run_process("shard", "images", photos, tmp_path / "out", "--dry-run", env=timed)

    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "apache_beam.pipeline" in loaded
    assert not loaded & {"botocore.client", "google.cloud.storage.blob", "pyarrow.compute"}


def test_a_command_that_loaded_beam_without_its_extras_still_reaches_a_bucket(gcs, tmp_path):
    gcs.put("photos/cats/1.jpg", photo(1))

    done = run_process("shard", "images", gcs.path("photos"), tmp_path / "out", "--json")

    assert json.loads(done.stdout)["written"] == 1
