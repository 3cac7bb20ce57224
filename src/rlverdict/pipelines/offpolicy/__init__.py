"""A study over recorded experience."""
