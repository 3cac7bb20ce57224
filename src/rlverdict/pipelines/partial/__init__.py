"""A report of the runs that have finished so far."""
