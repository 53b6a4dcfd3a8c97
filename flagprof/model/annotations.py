"""The names of the ranges that say what the host is doing. The trainer uses this: standard library only."""

STEP_PREFIX = "ProfilerStep#"
"""Followed by the step's number."""

LOADER_PATTERN = r"^enumerate\(DataLoader\)"
"""torch's own range around the fetching of a batch."""

COLLECTION_NAME = "garbage collection, generation {generation}"
"""The range of one of Python's garbage collections, on the thread that ran it."""
COLLECTION_PATTERN = r"^garbage collection, generation \d$"

SITE_PREFIX = "blocking call at "
"""Followed by a place in the trainer's code, as in `optimizer/clip_grads.py:131`.

The range is on the thread that blocked. It holds the runtime's blocking call.
"""

MODULE_PREFIX = "module:"
"""Followed by a module's dotted name in its model, as in `decoder.layers.3.mlp`. The range holds its launches."""
