"""Finds the settings that a state dict leaves open, by how well each candidate denoises a few pairs."""
