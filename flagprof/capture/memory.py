"""`record_memory_history`: snapshots of the GPU allocator, for PyTorch's memory viewer."""

from __future__ import annotations

import sys
from pathlib import Path

from flagprof.capture import gpu
from flagprof.capture.disk import Disk
from flagprof.errors import say

_MAX_ENTRIES = 100_000


class MemoryHistory:
    def __init__(self, disk: Disk) -> None:
        """Record from now on, and take a snapshot when memory first runs out."""
        if not gpu.cuda():
            raise RuntimeError("the trainer is not using a GPU through torch.cuda")
        self._disk = disk
        self._ran_out = False
        gpu.cuda().memory._record_memory_history(max_entries=_MAX_ENTRIES, stacks="python")
        sys.modules["torch"]._C._cuda_attach_out_of_memory_observer(self._on_out_of_memory)

    def snapshot(self, name: str) -> Path:
        path = self._disk.folder.path / f"{name}.memory.pickle"
        with self._disk.staging(path.name) as local:
            gpu.cuda().memory._dump_snapshot(str(local))
        return path

    def _on_out_of_memory(self, *_: object) -> None:
        """A trainer may catch the error and try again, many times. Ours must never take the place of its own."""
        if not self._ran_out:
            self._ran_out = True
            try:
                say(f"Out of GPU memory. The allocator's history is in {self.snapshot('out-of-memory')}")
            except Exception as error:
                say(f"WARNING: the out-of-memory snapshot could not be saved: {error}")
