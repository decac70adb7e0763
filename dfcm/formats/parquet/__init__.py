"""Reader for Parquet files."""
