"""Scoring fitted agents, and gathering their scores."""
