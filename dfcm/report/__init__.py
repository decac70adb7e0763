"""The HTML report of a fit: its content, charts, tables and template."""
