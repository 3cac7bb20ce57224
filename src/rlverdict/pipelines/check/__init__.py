"""Mistakes and cost, before any training."""
