from tests.engine.study import study  # noqa: F401  (a fixture)
