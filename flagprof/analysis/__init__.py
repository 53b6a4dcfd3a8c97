"""Runs in, answers out, with no I/O."""
