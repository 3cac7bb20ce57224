"""Agents with neural networks, in torch."""
