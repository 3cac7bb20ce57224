"""Agents for finitely many states and actions."""
