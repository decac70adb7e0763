"""Distances, validity indices and agreement scores."""
