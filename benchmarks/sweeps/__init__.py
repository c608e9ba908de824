"""Grids of samplers, run to tables."""
