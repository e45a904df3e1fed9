"""Learners as Ray actors: alone, in a data-parallel group, or sharing a process."""
