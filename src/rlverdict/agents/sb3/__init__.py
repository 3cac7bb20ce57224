"""Stable-Baselines3's and sb3-contrib's algorithms as agents."""
