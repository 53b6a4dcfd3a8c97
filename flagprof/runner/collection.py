"""Bring rank folders and logs from nodes that share no disk with the launcher. The originals stay where they are."""

from __future__ import annotations

import io
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from flagprof.errors import say
from flagprof.runner.archive import extract_archive, is_inside


class Collection:
    """Files arrive in a hidden folder, and move into the run's folder only once their node has sent all of them."""

    def __init__(self, run: Path) -> None:
        self._run = run
        self._staging = run / f".collecting-{os.getpid()}"
        self._claimed: set[str] = set()
        self._awaited: dict[int, list[str]] = {}

    def expect(self, node: int, names: list[str]) -> list[str]:
        """Those of a node's folders and logs that are not here, and that no other node is bringing."""
        unclaimed = [name for name in names if is_inside(name) and name not in self._claimed]
        self._claimed.update(unclaimed)
        missing = [name for name in unclaimed if not os.path.exists(self._run / name)]
        if missing:
            self._awaited[node] = missing
        return missing

    def receive(self, node: int, source: io.BufferedReader, on_progress: Callable[[], None]) -> None:
        """Unpack a node's archive into the hidden folder. Only what is expected from that node is kept."""
        extract_archive(source, self._staging, self._awaited.get(node, []), on_progress)

    def publish(self, node: int) -> None:
        try:
            for name in self._awaited.get(node, []):
                target = self._run / name
                target.parent.mkdir(exist_ok=True)
                if not target.exists():  # A shared disk may have shown it late.
                    (self._staging / name).rename(target)
        except OSError as error:
            self.give_up(node, str(error))
        self._awaited.pop(node, None)

    def give_up(self, node: int, cause: str) -> None:
        if names := self._awaited.pop(node, None):
            say(f"WARNING: {', '.join(names)} could not be collected from their node: {cause}")

    def close(self) -> None:
        for names in self._awaited.values():
            say(f"WARNING: {', '.join(names)} did not arrive, and are still on their node under {self._run}.")
        shutil.rmtree(self._staging, ignore_errors=True)
