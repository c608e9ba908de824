"""Fits a plan to one model."""
