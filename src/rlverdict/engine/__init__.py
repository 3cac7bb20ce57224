"""The scheduler, the checks before training, and tables from finished runs."""
