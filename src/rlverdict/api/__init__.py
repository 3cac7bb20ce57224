"""The Python interface: the engine and the store of the pipelines, for scripts and notebooks."""
