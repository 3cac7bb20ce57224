"""Apart from `toys`, which is imported afresh when a variable that it has read changes."""

steps_taken = []
"""One entry for each training step of a `Bowl` in this process."""
