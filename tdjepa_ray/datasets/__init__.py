"""The Parquet dataset format, and importers as functions that each make some shards."""
