"""The Ray Data pipelines that read, write and render datasets."""
