"""torch's Flight Recorder, which keeps each process's latest collectives."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from contextlib import AbstractContextManager
from typing import Any

from flagprof.capture import gpu
from flagprof.capture.patching import after_import, observe, surround

_SIZE_VARIABLE = "TORCH_FR_BUFFER_SIZE"
_OLD_SIZE_VARIABLE = "TORCH_NCCL_TRACE_BUFFER_SIZE"
_RENAMED_IN = (2, 8)
_ENTRIES = 2000
_DUMPERS = {"nccl": "_dump_nccl_trace", "gloo": "_dump_fr_trace"}
"""The two rings are separate."""


def turn_on() -> None:
    """Not before the first process group is made, so that the trainer's own setting has had its chance."""

    def setting_size(*_: object, **__: object) -> AbstractContextManager[None]:
        _set_size()
        return contextlib.nullcontext()

    if "torch.distributed" in sys.modules:
        _set_size()
    else:
        after_import(
            "torch.distributed.distributed_c10d", lambda module: surround(module, "init_process_group", setting_size)
        )


def _set_size() -> None:
    if _SIZE_VARIABLE not in os.environ and _OLD_SIZE_VARIABLE not in os.environ:
        version = str(getattr(sys.modules.get("torch"), "__version__", ""))
        is_old = tuple(map(int, re.findall(r"\d+", version)[:2])) < _RENAMED_IN
        os.environ[_OLD_SIZE_VARIABLE if is_old else _SIZE_VARIABLE] = str(_ENTRIES)


class FlightRecorder:
    def __init__(self) -> None:
        self._graphs_in_capture = 0
        after_import("torch.cuda.graphs", self._follow_graphs)

    @property
    def can_dump(self) -> bool:
        """A dump asks the GPU about events, which would spoil a CUDA graph that is being recorded."""
        return not self._graphs_in_capture

    def counts(self) -> list[bytes]:
        """Something that changes whenever a collective begins or ends. It leaves the GPU alone."""
        counts = []
        for name in _DUMPERS.values():
            if dump := _binding(name):
                with contextlib.suppress(TypeError):  # Before torch 2.4 it takes no arguments.
                    counts.append(dump(False, False, True))
        return counts

    def dumps(self, device: int | None) -> dict[str, bytes]:
        """The content of each ring, by a name for its file."""
        if device is not None and (cuda := gpu.cuda()):  # Or this thread would make a context on the first GPU.
            cuda.set_device(device)
        dumps = {}
        for backend, name in _DUMPERS.items():
            if dump := _binding(f"{name}_json"):
                dumps[f"stall.{backend}.json"] = dump(True, False)
            elif dump := _binding(name):
                dumps[f"stall.{backend}.pickle"] = dump()
        return dumps

    def _follow_graphs(self, module: Any) -> None:
        def begins(_: object) -> None:
            self._graphs_in_capture += 1

        def began(_: object, returned: bool) -> None:
            if not returned:
                ended(_, returned)

        def ended(_: object, returned: bool) -> None:
            self._graphs_in_capture = max(self._graphs_in_capture - 1, 0)

        observe(module.CUDAGraph, "capture_begin", begins, began)
        observe(module.CUDAGraph, "capture_end", after=ended)


def _binding(name: str) -> Any:
    return getattr(sys.modules.get("torch._C._distributed_c10d"), name, None)
