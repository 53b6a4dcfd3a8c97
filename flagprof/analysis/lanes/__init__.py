"""A step as a lane for each rank, on one clock: what the report's timeline draws."""
