"""Measurements, each made side by side with what it is compared to. See docs/performance.md."""
