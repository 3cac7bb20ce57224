"""Searching for hyperparameters. The only code that knows Optuna."""
