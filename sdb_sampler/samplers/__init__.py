"""Samplers: functions from a bridge and a budget to the rows of a plan."""
