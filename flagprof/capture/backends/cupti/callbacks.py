"""Load the library of `callbacks.c`. An install brings it, and a checkout that is not installed builds it."""

from __future__ import annotations

import ctypes
import functools
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from flagprof.capture.backends.cupti import compiling


class Pipes(NamedTuple):
    """The descriptors through which CUPTI takes and returns buffers, and the size of each buffer."""

    free: int
    filled: int
    buffer_bytes: int


class Callbacks:
    def __init__(self, library: Path) -> None:
        self._library = ctypes.CDLL(str(library))
        self.request = self._library.flagprof_request
        self.complete = self._library.flagprof_complete
        self.on_call = self._library.flagprof_on_call
        self.last_id = ctypes.c_uint32.in_dll(self._library, "flagprof_last_id")
        """The correlation id that `on_call` has seen last."""
        self.run_once = ctypes.c_void_p.in_dll(self._library, "flagprof_run_once")
        """The address of a function that `on_call` is to run."""

    def connect(self, pipes: Pipes) -> None:
        """There is one library in a process, so this is only for CUPTI's present subscriber."""
        ctypes.c_int.in_dll(self._library, "flagprof_free_pipe").value = pipes.free
        ctypes.c_int.in_dll(self._library, "flagprof_filled_pipe").value = pipes.filled
        ctypes.c_size_t.in_dll(self._library, "flagprof_buffer_bytes").value = pipes.buffer_bytes


@functools.cache
def load() -> Callbacks:
    machine = os.uname().machine
    if machine not in compiling.MACHINES:
        raise RuntimeError(f"cupti works on x86-64 and aarch64, and this is {machine}. Use profiler: torch")
    try:
        return _load_or_build(machine)
    except (compiling.CompileError, OSError) as error:
        raise RuntimeError(
            f"cupti's callbacks could not be built or loaded: {error}. "
            "Install flagprof with pip, or run `pip install ziglang`, or use profiler: torch"
        ) from error


def _load_or_build(machine: str) -> Callbacks:
    folder = compiling.SOURCE.parent
    library = folder / compiling.library_name(machine)
    if library.exists():
        return Callbacks(library)
    if os.access(folder, os.W_OK):
        return Callbacks(compiling.compile_into(folder, machine))
    with tempfile.TemporaryDirectory(prefix="flagprof-") as temporary:
        return Callbacks(compiling.compile_into(Path(temporary), machine))
