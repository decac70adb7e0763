"""The fit and prediction workflows that the Python API and the command line share."""
