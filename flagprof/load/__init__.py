"""A path to a run whose ranks can give their events: discovery, the cache and workers."""
