"""The release. It stands apart from the package root, which no module imports."""

__version__ = "0.1.0"
