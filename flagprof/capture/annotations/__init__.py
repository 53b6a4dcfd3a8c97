"""Ranges that say what the host is doing: garbage collections, blocking calls and modules."""
