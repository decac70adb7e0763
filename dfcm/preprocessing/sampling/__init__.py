"""Weighted samples of rows, on which the solver searches."""
