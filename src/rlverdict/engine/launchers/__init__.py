"""Launchers map one function over tasks. Which one is used never changes a result."""
