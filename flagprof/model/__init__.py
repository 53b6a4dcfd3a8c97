"""What the other packages speak: events, summaries, manifests and verdicts, as typed records and enums.

This file imports nothing, because the trainer uses the modules that need only the standard library.
"""
