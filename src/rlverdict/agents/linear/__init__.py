"""Agents whose values are linear in given features."""
