"""Streams, CSV, SQLite, JSON and protobuf, as far as damaged files allow."""
