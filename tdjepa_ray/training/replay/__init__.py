"""The replay buffer, and where its rows lie in memory."""
