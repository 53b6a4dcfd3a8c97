"""The ways into a rank: the wrapper, which starts it, and `attach`, for a process that runs already."""
