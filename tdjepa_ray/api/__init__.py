"""One function per command. Each checks its input before it imports Ray or starts anything slow."""
