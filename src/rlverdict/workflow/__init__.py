"""The stages of an experiment, in order. The pipelines and the Python interface both call these."""
