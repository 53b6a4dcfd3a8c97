"""Compare the ranks over the steps that were only watched."""
