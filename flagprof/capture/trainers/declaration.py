"""How a training framework is declared."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flagprof.capture.trainers.marks import Marks
    from flagprof.model.manifest import Manifest


@dataclass(frozen=True, kw_only=True)
class Trainer:
    source: str
    """Its name in the `step_source` of the ranks whose steps it marks."""
    title: str
    """Its name in messages."""
    install: Callable[[Marks], None]
    """Runs as Python starts on a selected rank. It imports no framework, and waits for one with `after_import`."""
    logs_from_one: bool = False
    """It logs step N as N+1, so the counts go to TensorBoard under that number."""
    collectives_from_python: bool = False
    """It uses neither torch's DDP nor functional collectives, so its own can be labelled at a lower cost."""
    packages: tuple[str, ...] = ()
    """The modules whose `__version__` is recorded, if the process has imported them by its first step."""
    coordinates: Callable[[], dict[str, int]] | None = None
    """Returns this rank's place on each parallel axis, or nothing where the framework is not in use."""
    layout: Callable[[], dict[str, int]] | None = None
    """Returns the size of each of those axes, and as `chunks` the virtual stages of a rank."""

    def describe_rank(self, manifest: Manifest) -> None:
        """Add what the framework says about this rank, whichever source marks the steps."""
        for name in self.packages:
            if version := getattr(sys.modules.get(name), "__version__", None):
                manifest.versions[name] = str(version)
        if self.coordinates:
            manifest.coordinates |= {str(axis): int(place) for axis, place in self.coordinates().items()}
        if self.layout:
            manifest.layout |= {str(axis): int(size) for axis, size in self.layout().items()}
