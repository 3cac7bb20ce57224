"""Tuning, planning and fitting."""
