"""The plugin that teaches flagprof the toy framework, its two profilers and their trace format."""
