"""Compiled code that replaces an agent's own loops where it gives the same result."""
