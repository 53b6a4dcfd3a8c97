"""The ranks of one job, seen together."""
