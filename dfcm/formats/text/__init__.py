"""Reader for delimited text (CSV, TSV and similar), with detection of its dialect."""
