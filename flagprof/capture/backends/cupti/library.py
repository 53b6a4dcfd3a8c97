"""The CUPTI that torch has already loaded, through ctypes."""

from __future__ import annotations

import ctypes
import os
import re
import threading
from pathlib import Path

from flagprof.capture.backends.cupti.callbacks import Addresses

KNOWN_VERSIONS = range(130000, 130100)
"""Those whose record layouts `flagprof.sidecar.cupti.records` has."""
_KINDS = (10, 1, 22, 2)  # Kernels, copies, copies between devices, and fills.
_DRIVER_API = 1
_MARKER_CALL = 296  # cuCtxGetApiVersion, which does next to nothing.
_ANOTHER_SUBSCRIBER = 39
# The two cells that `on_call` uses: the id that it has seen last, and a function that it is to run once.
_LAST_ID = 0
_RUN_ONCE = 1


class Cupti:
    def __init__(self, callbacks: Addresses) -> None:
        self._request = ctypes.c_void_p(callbacks.request)
        self._complete = ctypes.c_void_p(callbacks.complete)
        self._on_call = ctypes.c_void_p(callbacks.on_call)
        self._library = ctypes.CDLL(_loaded("libcupti"))
        self._marker_call = ctypes.CDLL(_loaded("libcuda")).cuCtxGetApiVersion
        self._scratch = ctypes.pointer(ctypes.c_uint64())
        calloc = ctypes.CDLL(None).calloc
        calloc.restype = ctypes.c_void_p
        self._cells = (ctypes.c_uint64 * 2).from_address(calloc(2, 8))  # Never freed: `on_call` writes to them.
        self._subscriber = ctypes.c_void_p()
        self._marking = threading.RLock()
        self._last_mark_ns = 0
        self._call("cuptiGetVersion", self._scratch)
        self.version = self._scratch[0] & 0xFFFFFFFF
        if self.version not in KNOWN_VERSIONS:
            raise RuntimeError(
                f"CUPTI {self.version} is not 13.0, the one whose records are known. Use profiler: torch"
            )

    def enable(self) -> None:
        if not self._subscriber:
            status = self._library.cuptiSubscribe(ctypes.byref(self._subscriber), self._on_call, self._cells)
            if status:
                self._subscriber = ctypes.c_void_p()
                if status == _ANOTHER_SUBSCRIBER:
                    raise RuntimeError("another profiler or monitor holds CUPTI; turn it off")
                raise RuntimeError(f"cuptiSubscribe gave error {status}")
            self._call("cuptiEnableCallback", 1, self._subscriber, _DRIVER_API, _MARKER_CALL)
            self._call("cuptiActivityRegisterCallbacks", self._request, self._complete)
        for kind in _KINDS:
            self._call("cuptiActivityEnable", kind)
        first_id, _ = self.mark()
        second_id, _ = self.mark()
        if first_id == second_id:
            self.disable()
            raise RuntimeError("CUPTI gives no correlation ids; another profiler or monitor may hold it")

    def mark(self) -> tuple[int, int]:
        """A correlation id that parts earlier launches from later ones, and the time on CUPTI's clock.

        Any thread may ask. No two marks get the same time, since a launch stands at the time of the mark before it.
        """
        with self._marking:
            self._marker_call(None, self._scratch)
            self._library.cuptiGetTimestamp(self._scratch)
            self._last_mark_ns = max(self._scratch[0], self._last_mark_ns + 1)
            return self._cells[_LAST_ID], self._last_mark_ns

    def flush(self, forced: bool) -> int:
        """Hand over the buffers whose work has ended, or with `forced` all. Returns the records dropped meanwhile."""
        self._call("cuptiActivityFlushAll", int(forced))
        dropped = ctypes.c_size_t()
        self._call("cuptiActivityGetNumDroppedRecords", None, 0, ctypes.byref(dropped))
        return dropped.value

    def disable(self) -> None:
        for kind in _KINDS:
            self._call("cuptiActivityDisable", kind)

    def release(self) -> None:
        """CUPTI may be finalized safely only from the end of a CUDA call, so `on_call` does it."""
        self._cells[_RUN_ONCE] = ctypes.cast(self._library.cuptiFinalize, ctypes.c_void_p).value or 0
        self._marker_call(None, self._scratch)
        self._subscriber = ctypes.c_void_p()

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, name)(*arguments):
            raise RuntimeError(f"{name} gave error {status}")


def _loaded(name: str) -> str:
    """The path of the one copy of a library that this process has mapped."""
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    paths = set(re.findall(rf"(?m) (/.*/{name}(?:-\w+)?\.so[\d.]*)$", maps))
    if len(paths) != 1:
        cause = "two copies are loaded, so another profiler is at work" if paths else "torch has not loaded it"
        raise RuntimeError(f"{name} cannot be used: {cause}. cupti needs torch on an NVIDIA GPU, and no other profiler")
    return str(paths.pop())
