"""The exit codes of the commands that answer questions."""

from enum import IntEnum


class ExitCode(IntEnum):
    FINE = 0
    CHECK_FAILED = 1
    ERROR = 2
    """Bad usage, unreadable input, no data, or too little memory."""
    CHECK_CANNOT_TELL = 3
