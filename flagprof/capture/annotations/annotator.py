"""Turn each kind of range on and off with the steps and the window."""

from __future__ import annotations

import os
import sys

from flagprof.capture import gpu
from flagprof.capture.annotations.garbage import Collections
from flagprof.capture.annotations.modules import Modules
from flagprof.capture.annotations.ranges import Ranges
from flagprof.capture.annotations.sites import Sites
from flagprof.capture.backends.base import Backend
from flagprof.capture.journal import Journal

_MARKING_HOST = "marking garbage collections and blocking calls"
_MARKING_MODULES = "marking modules"


class Annotator:
    """Collections and blocking calls are marked between a window's steps too. Modules are marked only in them."""

    def __init__(self, backend: Backend, journal: Journal) -> None:
        self._backend = backend
        self._journal = journal
        self._host_ranges = Ranges(backend)
        self._module_ranges = Ranges(backend)
        self._collections: Collections | None = None
        self._sites: Sites | None = None
        self._modules: Modules | None = None
        os.register_at_fork(after_in_child=self.stand_down)

    def begin_step(self) -> None:
        """A traced step's range has opened."""
        if not self._backend.has_ranges:
            return
        self._host_ranges.turn_on()
        with self._journal.tolerating(_MARKING_HOST):
            if self._backend.is_reentrant:
                self._collections = self._collections or Collections(self._host_ranges)
                self._collections.turn_on()
            if self._backend.records_calls and _uses_gpu():
                self._sites = self._sites or Sites(self._host_ranges)
                self._sites.replacements.turn_on()
        if self._backend.plan.modules and "torch.nn" in sys.modules:
            with self._journal.tolerating(_MARKING_MODULES):
                self._modules = self._modules or Modules(self._module_ranges)
                self._module_ranges.turn_on()
                self._modules.replacements.turn_on()

    def end_step(self) -> None:
        """The step's range is about to close."""
        self._stop_modules()
        for doing, ranges in ((_MARKING_HOST, self._host_ranges), (_MARKING_MODULES, self._module_ranges)):
            if error := ranges.take_error():
                with self._journal.tolerating(doing):
                    raise error

    def stand_down(self) -> None:
        """The profiler is about to stop, or this is a forked child."""
        self._stop_modules()
        self._host_ranges.turn_off()
        with self._journal.tolerating(_MARKING_HOST):
            if self._collections:
                self._collections.turn_off()
            if self._sites:
                self._sites.replacements.turn_off()

    def pass_on_interruption(self) -> None:
        """Raise what one of the trainer's signal handlers has raised during a garbage collection."""
        if self._collections and (interruption := self._collections.take_interruption()):
            raise interruption

    def _stop_modules(self) -> None:
        self._module_ranges.turn_off()
        if self._modules:
            with self._journal.tolerating(_MARKING_MODULES):
                self._modules.replacements.turn_off()


def _uses_gpu() -> bool:
    return "torch._C" in sys.modules and bool(gpu.cuda())
