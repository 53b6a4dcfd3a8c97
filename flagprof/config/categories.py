"""A user's own kernel categories."""

from __future__ import annotations

import re
from pathlib import Path

import yaml

from flagprof.config.text_files import read_yaml
from flagprof.errors import FlagprofError


def read_rules(path: Path) -> tuple[tuple[str, str], ...]:
    """Pairs of a category and a regular expression, in the order in which they are tried.

    The file is a YAML map from each category to one expression or a list of them.
    """
    try:
        table = yaml.load(read_yaml(path), yaml.BaseLoader)  # Every value stays text.
    except yaml.YAMLError:
        table = None
    if not isinstance(table, dict):
        raise FlagprofError(f"{path} is no table of categories. Write lines such as `moe: [permute, topk]`.")
    rules = []
    for category, patterns in table.items():
        if category == "idle":
            raise FlagprofError(f"{path}: idle is the time in which no kernel runs. Give the category another name.")
        if not isinstance(patterns, list):
            patterns = [patterns]
        for pattern in patterns:
            _check_pattern(pattern, f"{path}: {category}")
            rules.append((category, pattern))
    return tuple(rules)


def _check_pattern(pattern: str, where: str) -> None:
    try:
        re.compile(pattern)
    except (re.error, TypeError, OverflowError) as error:
        raise FlagprofError(f"{where} has {pattern!r}, no regular expression ({error}).") from None
    if not pattern:
        raise FlagprofError(f"{where} has an empty pattern, which matches every kernel. Give one.")
