from tests.trainers.conftest import no_cloud  # noqa: F401
