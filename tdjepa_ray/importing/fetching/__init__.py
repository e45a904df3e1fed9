"""Downloading the published datasets."""
