"""Searching for hyperparameters. The only code that knows Optuna."""

import warnings

# Optuna imports a progress bar that we never show, and which complains in a notebook.
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")
    import optuna  # noqa: F401
