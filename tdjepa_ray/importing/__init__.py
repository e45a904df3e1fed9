"""Turning logs and published data into datasets."""
