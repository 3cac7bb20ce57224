from tests.experiment.study import study  # noqa: F401  (a fixture)
