"""One rank's events to its summary: steps, completeness and breakdown."""
