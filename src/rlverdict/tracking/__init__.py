"""MLflow as a mirror of the store. The only code that knows MLflow."""
