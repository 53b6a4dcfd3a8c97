"""Profilers' files, read into the model."""
