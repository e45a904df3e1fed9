"""From a log's cells to arrays named by role."""
