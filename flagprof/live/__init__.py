"""A job that is running: following its records, and asking it for a capture."""
