"""Rendering frames from stored states."""
