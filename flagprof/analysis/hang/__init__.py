"""Who holds a stalled job, from what its ranks have saved."""
