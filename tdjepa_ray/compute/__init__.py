"""A process's threads, precision and memory."""
