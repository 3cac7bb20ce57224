import shutil

import pytest

from tests.engine.study import study  # noqa: F401  (a fixture)


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    from mlflow import MlflowClient

    path = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    MlflowClient(f"sqlite:///{path.as_posix()}").search_experiments()
    return path


@pytest.fixture
def database(empty_database, project):
    """Ready-made, since MLflow takes seconds to make one."""
    project.output_dir.mkdir()
    return shutil.copy(empty_database, project.output_dir / "mlflow.db")
