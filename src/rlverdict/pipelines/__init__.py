"""One folder for each stage: its nodes in `nodes.py`, and their wiring in `pipeline.py`."""
