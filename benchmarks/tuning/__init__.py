"""Searches for the plan that suits one checkpoint."""
