"""Start the process that decodes CUPTI's buffers, and talk to it.

The buffers are shared memory. CUPTI takes them from one pipe and returns them to another, both served by that process,
so no record ever passes through the trainer's Python.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import mmap
import os
import select
import struct
import subprocess
import threading
import time
from typing import Any

from flagprof.capture.backends.cupti.callbacks import Pipes
from flagprof.capture.counting import start_helper
from flagprof.store.folder import RankFolder

BUFFER_BYTES = 256 << 10
"""About 1,200 kernels. CUPTI holds on to a buffer until all its work has run, so small ones come back sooner."""
BUFFERS = 256
_PIPE_BYTES = 1 << 20
_BACKLOG_BYTES = 64 << 20
_LAST_ORDERS_S = 5


class Decoder:
    def __init__(self, folder: RankFolder, python: str) -> None:
        import fcntl

        pool = os.memfd_create("flagprof-cupti")
        os.ftruncate(pool, BUFFERS * BUFFER_BYTES)
        base = _map_forever(pool, BUFFERS * BUFFER_BYTES)
        # We keep both ends of these two, so that CUPTI's threads never meet a closed pipe.
        free_reader, free_writer = os.pipe()
        filled_reader, filled_writer = os.pipe()
        os.set_blocking(free_reader, False)
        os.set_blocking(filled_writer, False)
        addresses = range(base, base + BUFFERS * BUFFER_BYTES, BUFFER_BYTES)
        os.write(free_writer, struct.pack(f"{BUFFERS}Q", *addresses))
        self.pipes = Pipes(free_reader, filled_writer, BUFFER_BYTES)
        # Records hold their kernel's name as a pointer into this process.
        memory = os.open("/proc/self/mem", os.O_RDONLY)
        descriptors = {"pool": pool, "free": free_writer, "filled": filled_reader, "memory": memory}
        setup = json.dumps(descriptors | {"base": base, "buffers": BUFFERS})
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "pass_fds": list(descriptors.values())}
        self._process = start_helper(
            python, "flagprof.sidecar.cupti.serve", [str(folder.path), setup], bufsize=0, **pipes
        )
        assert self._process.stdin and self._process.stdout
        self._orders = self._process.stdin
        self._answers = self._process.stdout
        os.close(pool)
        os.close(memory)
        fcntl.fcntl(self._orders, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        os.set_blocking(self._orders.fileno(), False)
        self._sending = threading.Lock()
        self._backlog = bytearray()
        """What the pipe has had no room for. The labels of one step's collectives can be more than it holds."""
        os.register_at_fork(after_in_child=self._orders.close)  # It must see the end of its input when we end.

    def send(self, **order: Any) -> None:
        """Never waits. What does not fit into the pipe follows with later orders, or with `catch_up`."""
        data = json.dumps(order).encode() + b"\n"
        with self._sending:
            self._backlog += data
            self._write_backlog()
            if len(self._backlog) > _BACKLOG_BYTES:
                self._orders.close()
                raise RuntimeError("the process that decodes CUPTI's records has fallen behind")

    def catch_up(self, timeout_s: float) -> None:
        """Wait until every order is in the pipe, or for this long."""
        deadline = time.monotonic() + timeout_s
        while self._backlog and (left_s := deadline - time.monotonic()) > 0:
            select.select([], [self._orders], [], left_s)
            with self._sending:
                self._write_backlog()

    def _write_backlog(self) -> None:
        try:
            del self._backlog[: self._orders.write(self._backlog) or 0]
        except (OSError, ValueError):  # The process has ended, or the pipe was closed.
            self._backlog.clear()
            raise

    def answer(self, timeout_s: float) -> Any:
        self.catch_up(timeout_s)
        readable, _, _ = select.select([self._answers], [], [], timeout_s)
        line = self._answers.readline() if readable else b""
        if not line:
            self._orders.close()
            raise RuntimeError("the process that decodes CUPTI's records does not answer")
        return json.loads(line)

    def close(self) -> subprocess.Popen[bytes]:
        with contextlib.suppress(OSError, ValueError):
            self.catch_up(_LAST_ORDERS_S)
        self._orders.close()
        return self._process


def _map_forever(descriptor: int, size: int) -> int:
    """Shared memory that outlives the interpreter, as CUPTI's threads do."""
    function = ctypes.CDLL(None).mmap
    function.restype = ctypes.c_ssize_t
    access = mmap.PROT_READ | mmap.PROT_WRITE
    address: int = function(None, ctypes.c_size_t(size), access, mmap.MAP_SHARED, descriptor, ctypes.c_long(0))
    if address == -1:
        raise MemoryError(f"{size} bytes could not be mapped")
    return address
