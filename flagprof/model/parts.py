"""The parts into which a rank divides its time with no profiler. The trainer uses this: standard library only.

They are plain strings, since they are looked up several times in every step.
"""

FORWARD = "forward"
BACKWARD = "backward"
OPTIMIZER = "optimizer"
DATA = "data"
PHASES = (FORWARD, BACKWARD, OPTIMIZER, DATA)

CHECKPOINT = "checkpoint"
EVALUATION = "evaluation"
LOGGING = "logging"
PROFILER = "profiler"
"""flagprof starts or stops a capture, or saves it."""
ACTIVITIES = (CHECKPOINT, EVALUATION, LOGGING, PROFILER)
"""What a trainer does apart from training, mostly between two steps."""

OTHER = "other"
"""The time that has none of those names."""
BETWEEN = "between"
"""All of the time between two steps."""
