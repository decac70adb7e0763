"""Tabular files as a dataset: their columns, the columns' roles, and conversion to features."""
