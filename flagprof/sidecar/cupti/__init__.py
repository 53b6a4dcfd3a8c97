"""The process that decodes the buffers of the `cupti` backend, and counts each step as it settles."""
