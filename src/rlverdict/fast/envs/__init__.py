"""Compiled copies of environments, for training loops that never return to Python.

`compiled_envs` is the way in from Python, and `stepping` the one from a kernel.
"""
