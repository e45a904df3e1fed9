"""A dataset's check-up, as `data info` shows it."""
