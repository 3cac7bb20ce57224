"""Exploration bonuses: extra reward, for learning only, where the agent has seldom been."""
