"""Salvage what can be had from JSON that a strict decoder refuses: one event, or the fields around the events."""

from __future__ import annotations

import json
import re
from decimal import Decimal
from typing import Any

LENIENT = json.JSONDecoder(strict=False, parse_float=Decimal)
"""Allows control characters in strings, and keeps every digit of a time."""
DECODE_ERRORS = (ValueError, RecursionError, ArithmeticError)

_PHASE = re.compile(r'"ph"\s*:')
_NAME = re.compile(r'("name"\s*:\s*)"(.*?)"(?=\s*,\s*"(?:pid|tid|ts|dur|ph|cat|args|id|bp|s)"\s*:|\s*\}\s*\}\Z)', re.S)
_BARE_NUMBER = re.compile(r"(?<=[:,\[])\s*[-+]?(?:inf(?:inity)?|nan)(?=\s*[,}\]])", re.I)
_BLANK_VALUE = re.compile(r'(?<=":)\s*(?=[,}])')
_ARGS = re.compile(r',\s*"args"\s*:.*', re.S)
_ID = re.compile(r'"(correlation|stream|graph id)"\s*:\s*(\d{1,18})\s*[,}]')
_CATEGORY_WITHOUT_IDS = re.compile(r'"(cpu_op|\w+_function)"')

_KEY = re.compile(r'"([^"\n]+)"\s*:\s*')
_NEXT_KEY = re.compile(r'[\s,]*"([^"\n]+)"\s*:\s*')
_VALUE_END = re.compile(r',\s*"[^"\n]+"\s*:|\}\s*(?:\{|\Z)')
_MAX_BAD_FIELDS = 100


def repair_event(text: str) -> Any:
    """Mend what exporters are known to write: unescaped names, bare `inf`, blank values, and broken arguments.

    The result is None where that does not help.
    """
    if len(_PHASE.findall(text)) != 1:
        return None  # The remains of several events, which cannot be told apart.
    with_name_escaped = _NAME.sub(lambda match: match[1] + json.dumps(match[2]), text, count=1)
    attempts = [_with_nulls(text), _with_nulls(with_name_escaped)]
    ids = {key: int(value) for key, value in _ID.findall(text)}
    without_args = _ARGS.sub("", with_name_escaped)
    has_what_it_needs = "correlation" in ids or _CATEGORY_WITHOUT_IDS.search(with_name_escaped)
    if '"ts"' in without_args and has_what_it_needs:
        attempts.append(_ARGS.sub(f', "args": {json.dumps(ids)}}}', with_name_escaped))
    for attempt in attempts:
        try:
            return LENIENT.decode(attempt)
        except DECODE_ERRORS:
            continue
    return None


def fields_before_events(text: str) -> dict[str, Any]:
    """The readable top-level fields in the part of the outer object that precedes the events."""
    fields = {}
    position = 0
    failures = 0
    while failures < _MAX_BAD_FIELDS and (key := _KEY.search(text, position)):
        try:
            fields[key[1]], position = LENIENT.raw_decode(text, key.end())
        except DECODE_ERRORS:
            position = key.end()
            failures += 1
    return fields


def fields_after_events(text: str) -> tuple[dict[str, Any], str]:
    """The readable top-level fields after the events, and whatever follows the end of the trace."""
    fields = {}
    position = 0
    failures = 0
    while failures < _MAX_BAD_FIELDS and (key := _NEXT_KEY.match(text, position)):
        try:
            fields[key[1]], position = LENIENT.raw_decode(text, key.end())
        except DECODE_ERRORS:
            value_end = _VALUE_END.search(text, key.end())
            position = value_end.start() if value_end else len(text)
            failures += 1
    return fields, text[position:].strip(" \t\r\n\0,}")


def _with_nulls(text: str) -> str:
    return _BLANK_VALUE.sub("null", _BARE_NUMBER.sub("null", text))
