"""Connecting to Ray, and placing actors on its nodes."""
