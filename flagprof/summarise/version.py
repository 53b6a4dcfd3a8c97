"""The version of what a summary says."""

SUMMARY_VERSION = 6
"""Raise it when the same events would give another summary. Stored and cached ones are then made again."""
