"""What to fix first, and what that would gain."""
