"""Put kernel counts beside the trainer's own curves, where this rank has a TensorBoard writer."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable
from typing import Any

from flagprof.model.records import CountsRecord
from flagprof.model.verdicts import Completeness

_MODULES = ("torch.utils.tensorboard.writer", "tensorboardX.writer")
_LOGS_FROM_ONE = ("megatron", "megatron-bridge", "torchtitan", "transformers")


def is_imported() -> bool:
    return any(name in sys.modules for name in _MODULES)


def write(writer: Any, counts: Iterable[CountsRecord], rank: int, step_source: str | None) -> None:
    if not writer.all_writers:  # It has been closed since it was found, and would begin a new file.
        return
    for record in counts:
        step = record.step + (step_source in _LOGS_FROM_ONE)
        for name, count in (("kernels", record.kernels), ("operators", record.operators)):
            if count is not None and record.completeness != Completeness.LOSSY:
                writer.add_scalar(f"flagprof/rank{rank}/{name}", count, step)
    writer.flush()


def open_writer() -> Any:
    """Trainers keep their writers in many places, but every instance refers to its class."""
    kinds = [sys.modules[name].SummaryWriter for name in _MODULES if name in sys.modules]
    kinds += [subclass for kind in kinds for subclass in kind.__subclasses__()]
    holders = gc.get_referrers(*kinds) if kinds else []
    return next((each for each in holders if type(each) in kinds and getattr(each, "all_writers", None)), None)
