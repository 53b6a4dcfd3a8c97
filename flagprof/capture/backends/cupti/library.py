"""The CUPTI that torch has already loaded, through ctypes."""

from __future__ import annotations

import ctypes
import os
import re
import threading
from pathlib import Path

from flagprof.capture.backends.cupti.callbacks import Callbacks, Pipes
from flagprof.model.cupti import ANOTHER_SUBSCRIBER, DRIVER_API, KINDS, KNOWN_RELEASES, MARKER_CALL, sizes_in


class Cupti:
    def __init__(self, callbacks: Callbacks, pipes: Pipes, cuda_release: str | None) -> None:
        """`cuda_release` is the one that torch was built with."""
        self._callbacks = callbacks
        self._pipes = pipes
        self._library = ctypes.CDLL(_loaded("libcupti"))
        self._marker_call = ctypes.CDLL(_loaded("libcuda")).cuCtxGetApiVersion
        self._scratch = ctypes.pointer(ctypes.c_uint64())
        self._subscriber = ctypes.c_void_p()
        self._marking = threading.RLock()
        self._last_mark_ns = 0
        self.enabled_ns = 0
        """When tracing was last turned on. Ids begin again after a release, so an earlier mark's means nothing."""
        self._call("cuptiGetVersion", self._scratch)
        self.version = self._scratch[0] & 0xFFFFFFFF
        # CUPTI 11.8 gives the same version as 12.0 and 12.1, and has other records.
        if not sizes_in(self.version) or str(cuda_release).startswith("11."):
            raise RuntimeError(
                f"the records of this CUPTI (version {self.version}, CUDA {cuda_release}) are not known, only those of "
                f"{KNOWN_RELEASES}. Use profiler: torch"
            )

    def enable(self) -> None:
        if not self._subscriber:
            status = self._library.cuptiSubscribe(ctypes.byref(self._subscriber), self._callbacks.on_call, None)
            if status:
                self._subscriber = ctypes.c_void_p()
                if status == ANOTHER_SUBSCRIBER:
                    raise RuntimeError("another profiler or monitor holds CUPTI; turn it off")
                raise RuntimeError(f"cuptiSubscribe gave error {status}")
            self._callbacks.connect(self._pipes)
            self._call("cuptiEnableCallback", 1, self._subscriber, DRIVER_API, MARKER_CALL)
            self._call("cuptiActivityRegisterCallbacks", self._callbacks.request, self._callbacks.complete)
        for kind in KINDS.values():
            self._call("cuptiActivityEnable", kind.number)
        first_id, self.enabled_ns = self.mark()
        second_id, _ = self.mark()
        if first_id == second_id:
            self.disable()
            raise RuntimeError("CUPTI gives no correlation ids; another profiler or monitor may hold it")

    def mark(self) -> tuple[int, int]:
        """A correlation id that parts earlier launches from later ones, and the time on CUPTI's clock.

        Any thread may ask. No two marks get the same time, since a launch stands at the time of the mark before it.
        """
        with self._marking:
            if self._subscriber:  # Another thread may come late, when CUPTI has been released.
                self._marker_call(None, self._scratch)
                self._library.cuptiGetTimestamp(self._scratch)
                self._last_mark_ns = max(self._scratch[0], self._last_mark_ns + 1)
            return self._callbacks.last_id.value, self._last_mark_ns

    def flush(self, forced: bool) -> int:
        """Hand over the buffers whose work has ended, or with `forced` all. Returns the records dropped meanwhile."""
        self._call("cuptiActivityFlushAll", int(forced))
        dropped = ctypes.c_size_t()
        self._call("cuptiActivityGetNumDroppedRecords", None, 0, ctypes.byref(dropped))
        return dropped.value

    def disable(self) -> None:
        for kind in KINDS.values():
            self._call("cuptiActivityDisable", kind.number)

    def release(self) -> None:
        """CUPTI may be finalized safely only from the end of a CUDA call, so `on_call` does it."""
        with self._marking:
            self._callbacks.run_once.value = ctypes.cast(self._library.cuptiFinalize, ctypes.c_void_p).value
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
