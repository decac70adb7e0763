"""Statistics that describe a fit or a prediction: summaries, warnings, drift and report data."""
