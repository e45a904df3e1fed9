"""Ordering rows into episodes, and mending or dropping the faulty ones."""
