"""How a rank's folder is recognised. Every path that a command gets is checked for that, so this imports little."""

from __future__ import annotations

import re
from pathlib import Path

MANIFEST = "manifest.json"
RECORDS = "steps.jsonl"
FOLDER_NAME = re.compile(r"rank(?P<rank>\d+)-attempt(?P<attempt>\d+)-")


def is_rank_folder(folder: Path, names: list[str]) -> bool:
    """`names` are the files in it. A folder that was renamed is known by its manifest."""
    if MANIFEST not in names:
        return False
    if FOLDER_NAME.match(folder.name):
        return True
    try:
        with open(folder / MANIFEST, "rb") as file:
            return b'"flagprof_format"' in file.read(4096)
    except OSError:
        return False
