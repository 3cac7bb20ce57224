"""Agents that are programs of their own: starting one, and reading what it logged."""
