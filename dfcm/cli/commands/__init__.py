"""The commands: each runs a pipeline from input files to an output directory, and never prints."""
