"""Agents for continuous states that generalise by distance."""
