"""Saved files: the model, checkpoint and status files, and the output directory."""
