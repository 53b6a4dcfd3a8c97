"""Nothing in here takes effect until it is imported by name."""
