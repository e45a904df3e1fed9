"""Actors that collect experience while a learner trains on it."""
