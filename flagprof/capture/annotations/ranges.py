"""Ranges that any thread may open at any moment, and that never outlast their window."""

from __future__ import annotations

import os
from typing import Any

from flagprof.capture.backends.base import Backend


class Ranges:
    """It takes no lock, since a garbage collection can begin on a thread that holds any other. It never raises."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._pid = os.getpid()
        self._is_on = False
        self._handles: dict[object, Any] = {}
        self._error: Exception | None = None

    def turn_on(self) -> None:
        self._is_on = True

    def turn_off(self) -> None:
        """Close what is still open. A profiler that has stopped could crash on that later."""
        self._is_on = False
        for token in reversed(list(self._handles)):
            self.close(token)

    def open(self, name: str) -> object:
        """Returns the token that closes the range."""
        token = object()
        if self._is_on and os.getpid() == self._pid:
            try:
                self._handles[token] = self._backend.open_range(name)
            except Exception as error:
                self.note(error)
            if not self._is_on:  # Another thread has ended the window meanwhile.
                self.close(token)
        return token

    def close(self, token: object) -> None:
        handle = self._handles.pop(token, token)
        if handle is not token and os.getpid() == self._pid:
            try:
                self._backend.close_range(handle)
            except Exception as error:
                self.note(error)

    def note(self, error: Exception) -> None:
        """Keep it for the step's end. Its traceback would hold on to tensors."""
        self._error = self._error or error.with_traceback(None)

    def take_error(self) -> Exception | None:
        error = self._error
        self._error = None
        return error
