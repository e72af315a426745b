import os
import pickle

from pipelines.runners.steps import apply


def test_a_step_takes_the_launchers_billed_project_to_its_worker(monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_QUOTA_PROJECT", "mine")
    sent = pickle.dumps(apply(list).fn)
    monkeypatch.delenv("GOOGLE_CLOUD_QUOTA_PROJECT")

    pickle.loads(sent).setup()

    assert os.environ["GOOGLE_CLOUD_QUOTA_PROJECT"] == "mine"
