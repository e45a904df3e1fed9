"""The user's own data. Every format is read as a `Log`, and one stream of steps turns any log into shards."""
