"""Feature extractors, and the scores computed from them."""
