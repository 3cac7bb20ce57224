"""The experiment file: reading it, and the frozen models that it becomes."""
