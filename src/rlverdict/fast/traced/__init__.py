"""Runs a function of torch's once, records its operations, and repeats them as machine code."""
