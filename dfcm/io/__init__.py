"""Byte-level access to local and remote files."""
