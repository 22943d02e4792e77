"""A run from start to finish: setting it up, then watching over the loop."""
