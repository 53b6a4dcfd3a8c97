"""Put kernel counts beside the trainer's own curves, where this rank has a TensorBoard writer."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable
from functools import partial
from typing import Any

from flagprof.capture.journal import Journal
from flagprof.model.records import CountsRecord
from flagprof.model.verdicts import Completeness

_MODULES = ("torch.utils.tensorboard.writer", "tensorboardX.writer")
_DOING = "writing counts to TensorBoard"


def is_imported() -> bool:
    return any(name in sys.modules for name in _MODULES)


def pass_on(counts: Iterable[CountsRecord], journal: Journal, logs_from_one: bool) -> None:
    """Have the disk's thread write the counts. `logs_from_one` means that the trainer logs step N as N+1."""
    with journal.tolerating(_DOING):
        if writer := _find_writer():
            journal.disk.run(_DOING, partial(_write, writer, counts, journal.manifest.rank, logs_from_one))


def _write(writer: Any, counts: Iterable[CountsRecord], rank: int, logs_from_one: bool) -> None:
    if not writer.all_writers:  # It has been closed since it was found, and would begin a new file.
        return
    for record in counts:
        logged_step = record.step + 1 if logs_from_one else record.step
        for name, count in (("kernels", record.kernels), ("operators", record.operators)):
            if count is not None and record.completeness != Completeness.LOSSY:
                writer.add_scalar(f"flagprof/rank{rank}/{name}", count, logged_step)
    writer.flush()


def _find_writer() -> Any:
    """An open writer, or None. Trainers keep theirs in many places, but every instance refers to its class."""
    kinds = [sys.modules[name].SummaryWriter for name in _MODULES if name in sys.modules]
    kinds += [subclass for kind in kinds for subclass in kind.__subclasses__()]
    if not kinds:
        return None
    for holder in gc.get_referrers(*kinds):
        if type(holder) in kinds and getattr(holder, "all_writers", None):
            return holder
    return None
