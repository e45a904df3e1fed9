"""Frozen, typed settings and the presets that fill them."""
