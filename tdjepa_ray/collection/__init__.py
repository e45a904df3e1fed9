"""Explorers that make reward-free episodes."""
