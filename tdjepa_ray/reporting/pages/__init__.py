"""Findings as pages, tables, plots and records."""
