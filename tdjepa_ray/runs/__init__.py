"""The run folder's format: its configuration, checkpoints and logs."""
