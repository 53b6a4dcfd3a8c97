"""The ways out of a process that skip Python's own clean-up: fatal signals and `os._exit`."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import NoReturn

_FATAL = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_SIGACTION_BYTES = 256
_SIGNAL_STATUS = 128
"""A shell reports the end by a signal as this plus the signal's number."""
# What the `signal` module calls, before ExitGuard has put anything in their place.
_set_python_handler = _signal.signal
_get_python_handler = _signal.getsignal


class SignalAction:
    """What the kernel does on a signal now. Python knows nothing of handlers that C code or faulthandler has set."""

    def __init__(self, number: int) -> None:
        import ctypes

        self._number = number
        self._sigaction = ctypes.CDLL(None).sigaction
        self._struct = ctypes.create_string_buffer(_SIGACTION_BYTES)
        self._sigaction(number, None, self._struct)
        self.handler = ctypes.c_size_t.from_buffer(self._struct).value
        """An address, or the number of SIG_DFL or SIG_IGN."""

    def restore(self) -> None:
        self._sigaction(self._number, self._struct, None)


def _may_handle_signals() -> bool:
    return threading.current_thread() is threading.main_thread()


class ExitGuard:
    """While armed, runs `save` on the way out, then leaves exactly as the process would have.

    A signal that the trainer handles itself stays the trainer's. Our handler shows to it as the default action, since
    handlers commonly act on the one that they replace.
    """

    def __init__(self, save: Callable[[int | None], None]) -> None:
        """`save` is told the signal, if there is one."""
        self._save = save
        self._real_exit = os._exit
        self._set_handler, self._get_handler = _signal.signal, _signal.getsignal
        self._armed = False
        self._armed_by: int | None = None
        self._python_entry: int | None = None
        """The address of the C function through which Python's own handlers get their signals."""
        os.register_at_fork(after_in_child=self.disarm)

    def arm(self) -> None:
        if self._armed:
            return
        self._armed_by = threading.get_ident()
        self._armed = True
        self._real_exit = os._exit
        os._exit = self._exit
        if _signal.signal != self._signal:
            self._set_handler, self._get_handler = _signal.signal, _signal.getsignal
            _signal.signal, _signal.getsignal = self._signal, self._getsignal
        if _may_handle_signals():
            for number in _FATAL:
                if SignalAction(number).handler == _signal.SIG_DFL:
                    self._install(number)

    def stand_down(self) -> None:
        """No window is open. A rank that is stuck in a collective cannot run a handler, so keep none needlessly."""
        self.disarm()

    def disarm(self) -> None:
        self._armed = False
        if os._exit == self._exit:
            os._exit = self._real_exit
        if _may_handle_signals():
            for number in self._guarded():
                # A handler that C code has put over ours may pass the signal on. Ours then acts as the default would.
                if SignalAction(number).handler == self._python_entry:
                    self._set_handler(number, _signal.SIG_DFL)
        if _signal.signal == self._signal and not self._guarded():
            _signal.signal, _signal.getsignal = self._set_handler, self._get_handler

    def _guarded(self) -> list[int]:
        return [number for number in _FATAL if self._get_handler(number) == self._on_signal]

    def _install(self, number: int) -> object:
        before = self._set_handler(number, self._on_signal)
        self._python_entry = SignalAction(number).handler
        return before

    def _signal(self, number: int, handler: object) -> object:
        """Stands in for `signal.signal`. A trainer that asks for the default action gets our handler."""
        if self._armed and number in _FATAL and handler == _signal.SIG_DFL:
            return self._disguised(self._install(number))
        return self._disguised(self._set_handler(number, handler))

    def _getsignal(self, number: int) -> object:
        return self._disguised(self._get_handler(number))

    def _disguised(self, handler: object) -> object:
        return _signal.SIG_DFL if handler == self._on_signal else handler

    def _on_signal(self, number: int, frame: object) -> None:
        try:
            self._save(number)
            self._after_saving(_SIGNAL_STATUS + number)
        finally:
            self._armed = False
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def _exit(self, status: int) -> NoReturn:
        try:
            # A watchdog thread that gives up must not wait for us.
            if _may_handle_signals() or threading.get_ident() == self._armed_by:
                self._save(None)
                self._after_saving(status)
        finally:
            self._real_exit(status)

    def _after_saving(self, status: int) -> None:
        """The last thing before the process ends with `status`."""


class LastingExitGuard(ExitGuard):
    """For a trace that this process's C exit handlers write. Once armed it stays so, and leaves through C's `exit`."""

    def stand_down(self) -> None:
        """The trace is still unwritten after its window."""

    def _after_saving(self, status: int) -> None:
        import ctypes

        ctypes.CDLL(None).exit(status)


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """Put off the signals that end a process until the block is over, then deliver each of them once."""
    with contextlib.ExitStack() as stack:
        if _may_handle_signals():
            for number in (*_FATAL, signal.SIGINT):
                stack.enter_context(_held(number))
        yield


@contextlib.contextmanager
def _held(number: int) -> Iterator[None]:
    action = SignalAction(number)
    handler = _get_python_handler(number)
    is_default = action.handler == _signal.SIG_DFL
    if not is_default and not callable(handler):  # It is ignored, or C code handles it.
        yield
        return
    arrivals: list[FrameType | None] = []
    _set_python_handler(number, lambda _, frame: arrivals.append(frame))
    if not is_default:
        action.restore()  # It has its own flags, and may be C code's, put over Python's.
    while_held = SignalAction(number)
    try:
        yield
    finally:
        latest = SignalAction(number)
        if latest.handler != while_held.handler:  # C code has set one meanwhile.
            action = latest
        _set_python_handler(number, _signal.SIG_DFL if handler is None else handler)
        action.restore()
        if arrivals and is_default:
            signal.raise_signal(number)
        elif arrivals:
            handler(number, arrivals[0])  # Raising it again would also tell asyncio of it again.
