"""Fuzzy c-means and its variants: parameters, sufficient statistics and update rules."""
