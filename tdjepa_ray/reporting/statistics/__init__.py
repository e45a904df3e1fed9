"""Estimates and comparisons over seeds, tasks and datasets."""
