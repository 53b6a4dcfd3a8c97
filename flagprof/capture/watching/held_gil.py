"""Have every thread's stack written while C code holds the GIL, when no Python code can run.

faulthandler can write them without the GIL. But it crashes a process whose threads are running meanwhile, and its own
timer would do just that as a suspended job resumes. That timer may also be the trainer's. So the timing is done here.

As a thread ends, POSIX calls the destructor of each key for which it holds a value, in order and without the GIL. Ours
are two sleeps, and then faulthandler's function. Deleting the keys calls the whole thing off. A suspension only uses up
the first sleep, and during the second the watchdog gets its turn.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import ctypes
import faulthandler
import os
import signal
import sys
import time
from pathlib import Path

from flagprof.capture.exits import SignalAction

_LEAST_SLEEP_S = 1
_LONGEST_SLEEP_S = 3600
"""`usleep` takes no more."""
_LONGEST_SWITCH_INTERVAL_S = 0.1
"""With a longer one, running Python code could keep the GIL from the watchdog too."""
_WRITING_US = 100_000
"""Writing the stacks takes a few milliseconds of this."""

_ALL_SIGNALS = [int(number) for number in signal.valid_signals()]
_LIBC = ctypes.PyDLL(None)  # Calls through it keep the GIL.


class HeldGil:
    def __init__(self) -> None:
        self._descriptor = os.open(os.devnull, os.O_WRONLY)
        self._keys: list[ctypes.c_uint] = []
        self._due_s = 0.0
        # faulthandler offers that function only as a signal's handler. It is called directly, and no signal is sent.
        unused = range(signal.SIGRTMAX - 4, signal.SIGRTMIN + 8, -1)
        self._signal = next(number for number in unused if SignalAction(number).handler == signal.SIG_DFL)
        faulthandler.register(self._signal, self._descriptor, all_threads=True)
        self._write_stacks = SignalAction(self._signal).handler

    def write_to(self, path: Path) -> None:
        with open(path, "ab") as file:
            os.dup2(file.fileno(), self._descriptor, inheritable=False)

    @property
    def written_bytes(self) -> int:
        return os.lseek(self._descriptor, 0, os.SEEK_CUR)

    def arm(self, after_s: float, next_call_s: float) -> None:
        """Write the stacks unless this or `disarm` is called again first, which is expected in `next_call_s`."""
        self.disarm()
        if sys.getswitchinterval() > _LONGEST_SWITCH_INTERVAL_S:
            return
        first_s = next_call_s + _LEAST_SLEEP_S
        second_s = min(max(after_s - first_s, _LEAST_SLEEP_S), _LONGEST_SLEEP_S)
        calls = [
            (_LIBC.usleep, int(first_s * 1e6)),
            (_LIBC.usleep, int(second_s * 1e6)),
            (ctypes.c_void_p(self._write_stacks), self._signal),
        ]
        for function, _ in calls:
            key = ctypes.c_uint()
            if _LIBC.pthread_key_create(ctypes.byref(key), function):
                raise OSError("the process has no thread-specific key left")
            self._keys.append(key)
        numbers = [key.value for key in self._keys]
        if numbers == sorted(numbers):  # Or another thread has just freed a lower key.
            self._due_s = time.monotonic() + first_s + second_s
            _end_a_thread_with(dict(zip(numbers, (argument for _, argument in calls), strict=True)))

    def disarm(self) -> None:
        was_armed = bool(self._keys)
        while self._keys:
            _LIBC.pthread_key_delete(self._keys.pop())
        if was_armed and time.monotonic() >= self._due_s:
            _LIBC.usleep(_WRITING_US)  # They may be being written just now, so no other thread may run yet.

    def close(self) -> None:
        self.disarm()
        if SignalAction(self._signal).handler == self._write_stacks:
            faulthandler.unregister(self._signal)


def _end_a_thread_with(values: dict[int, int]) -> None:
    """Returns once the thread holds these values, by their keys."""
    is_ready = _thread.allocate_lock()
    is_ready.acquire()

    def run() -> None:
        try:
            # A signal would cut a sleep short. The public function takes long to name each one that was blocked.
            _signal.pthread_sigmask(signal.SIG_BLOCK, _ALL_SIGNALS)
            for key, value in values.items():
                _LIBC.pthread_setspecific(key, ctypes.c_void_p(value))
        finally:
            is_ready.release()

    _thread.start_new_thread(run, ())
    is_ready.acquire()
