"""The base of the enums whose members are stored and shown as words."""

from enum import Enum


class StrEnum(str, Enum):
    """As `enum.StrEnum`, which Python 3.10 lacks: a member prints and serialises as its value."""

    def __str__(self) -> str:
        return str(self.value)
