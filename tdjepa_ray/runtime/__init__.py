"""Everything that touches Ray: connecting, actors, data pipelines and the loop that drives a run."""
