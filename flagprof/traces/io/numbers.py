"""Numbers in a table's cells, also as a spreadsheet or another country spells them."""

from __future__ import annotations

import re
from decimal import Decimal

ALIGNED = " "
"""As a delimiter: the table was printed for the eye, with numbers as its locale spells them."""

_GROUPED = re.compile(r"\d{1,3}(?:([.,' \xa0\u202f])\d{3})(?:\1\d{3})*")
_INTEGER = re.compile(r"-?[0-9]{1,20}")
_DECIMAL = re.compile(r"[-+]?\d{1,30}(?:[.,]\d{0,30})?(?:[eE][-+]?\d{1,2})?")
_WITH_THOUSANDS_COMMAS = re.compile(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?")
_AMBIGUOUS = re.compile(r"\d{1,3}[.,]\d{3}")
"""Beside a semicolon, 1.234 and 1,234 are each a thousand in one country and about one in another."""
_EXACT_FLOAT_LIMIT = 2**53
_MAX_NS = 2**62
_NOT_PLAIN = "is not a plain number"
_LOST_DIGITS = "has lost digits by being saved as a floating-point number"


class NumberError(ValueError):
    """Its message goes on from `which`, as in `which is not a plain number`."""


def integer(text: str, delimiter: str) -> int:
    """It may have been saved as in `1,234` or `2.0e+00`. `delimiter` is what stands between the table's cells."""
    if delimiter == ALIGNED and _GROUPED.fullmatch(text):
        return int(re.sub(r"\D", "", text))
    text = _without_thousands(text, delimiter)
    if _INTEGER.fullmatch(text):
        return int(text)
    if delimiter != "," and _AMBIGUOUS.fullmatch(text):
        raise NumberError(_NOT_PLAIN)
    value = decimal(text, delimiter)
    if abs(value) >= _EXACT_FLOAT_LIMIT:
        raise NumberError(_LOST_DIGITS)
    return round(value)


def decimal(text: str, delimiter: str) -> Decimal:
    """In a column that has fractions, so that a single point is the decimal mark."""
    text = _without_thousands(text, delimiter)
    if not _DECIMAL.fullmatch(text):
        raise NumberError(_NOT_PLAIN)
    value = Decimal(text.replace(",", "."))
    if value != 0 and int(value.as_tuple().exponent) > 0:
        raise NumberError(_LOST_DIGITS)
    return value


def nanoseconds(text: str, delimiter: str, unit_ns: int) -> int:
    """A time, exact to the nanosecond however large it is."""
    time_ns = integer(text, delimiter) if unit_ns == 1 else round(decimal(text, delimiter) * unit_ns)
    if not 0 <= time_ns < _MAX_NS:
        raise NumberError("is no possible time")
    return time_ns


def _without_thousands(text: str, delimiter: str) -> str:
    text = text.strip()
    if delimiter == "," and _WITH_THOUSANDS_COMMAS.fullmatch(text):
        return text.replace(",", "")
    if delimiter == ALIGNED and (parts := re.fullmatch(r"(.+)[.,](\d+)", text)) and _GROUPED.fullmatch(parts[1]):
        return re.sub(r"\D", "", parts[1]) + "." + parts[2]
    return text
