"""Put a range around each collective of a traced step, named for what it moves."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

from flagprof.capture.backends.base import Backend
from flagprof.capture.collectives.calls import SIGNATURES, Describer
from flagprof.capture.collectives.hooks import Arguments, Closing, Hooks, Opening
from flagprof.capture.collectives.series import Series
from flagprof.capture.collectives.shortcuts import METHODS, MethodOpening, Shortcuts
from flagprof.capture.journal import Journal
from flagprof.capture.patching import hide_frame, hide_from_compiler
from flagprof.model.collectives import WAIT_NAME

_DOING = "labelling collectives"


class Labels:
    """Any thread may call a collective. Outside a window the calls do not pass through here, and nothing ever raises.

    A backend such as gloo works on the host, so its time passes while the caller waits for the result. There the
    label of a blocking call, a send or a receive stays open until that wait has ended, and the wait has a range too.
    """

    def __init__(self, backend: Backend, journal: Journal) -> None:
        self._backend = backend
        self._journal = journal
        self.are_called_from_python = False
        """The trainer makes no collective from C++, so its most frequent ones can be caught where that costs less."""
        self._interceptors: list[Hooks | Shortcuts] = []
        self._series: Series | None = None
        self._has_tried = False
        self._in_step = False
        self._lock = threading.RLock()  # A signal's handler may end the step on the thread that holds it.
        self._open: dict[object, Any] = {}
        """The handle of each open range, by a token or by the work whose wait will close it."""
        self._real_wait: Any = None
        """`Work.wait`, while ours stands in its place."""
        self._error: Exception | None = None

    def prepare(self) -> None:
        """A traced step is about to begin."""
        with self._journal.tolerating(_DOING):
            if not self._has_tried and self._backend.has_ranges and _can_communicate():
                self._has_tried = True
                self._install()
            for interceptor in self._interceptors:
                interceptor.turn_on()

    def enable(self) -> None:
        self._in_step = True
        if self._series:
            self._series.begin()

    def disable(self) -> None:
        with self._lock:
            if self._series:
                self._series.flush()
            self._in_step = False
            for key in reversed(list(self._open)):
                self._close(key)
            if self._real_wait:
                sys.modules["torch.distributed"].Work.wait = self._real_wait
                self._real_wait = None
        error = self._error
        self._error = None
        if error:
            with self._journal.tolerating(_DOING):
                raise error

    def stand_down(self) -> None:
        """No step is being traced."""
        if self._series:
            self._series.forget()
        for interceptor in self._interceptors:
            with self._journal.tolerating(_DOING):
                interceptor.turn_off()

    def _install(self) -> None:
        self._describer = Describer()
        operators = list(SIGNATURES)
        if self.are_called_from_python:
            self._series = Series(self._describer, lambda name: self._close(self._open_range(name)))
            self._interceptors.append(Shortcuts(self._method_opening, self._series))
            operators = [name for name in operators if name not in METHODS]
        self._interceptors.append(Hooks(operators, self._operator_opening))

    def _operator_opening(self, name: str, parameters: list[str]) -> Opening:
        signature = SIGNATURES[name]
        unbox = sys.modules["torch.distributed"].ProcessGroup.unbox
        async_position = parameters.index("async_op") if "async_op" in parameters else len(parameters)

        def is_waited_for(args: Arguments) -> bool:
            is_blocking = async_position < len(args) and not args[async_position]  # The default is left out.
            return is_blocking or signature.operation.is_point_to_point

        def opening(args: Arguments) -> Closing | None:
            try:
                return self._open_label(name, unbox(args[signature.group]), args, is_waited_for)
            except Exception as error:
                self._note(error)
                return None

        return opening

    def _method_opening(self, name: str) -> MethodOpening:
        position = SIGNATURES[name].tensors

        def is_waited_for(args: Arguments) -> bool:
            return not getattr(args[-1], "asyncOp", True)

        def opening(group: Any, args: Arguments) -> Closing | None:
            try:
                return self._open_label(name, group, args, is_waited_for) if position < len(args) else None
            except Exception as error:
                self._note(error)
                return None

        return opening

    def _open_label(
        self, name: str, group: Any, args: Arguments, is_waited_for: Callable[[Arguments], bool]
    ) -> Closing | None:
        call = self._describer.describe(name, group, args) if self._in_step else None
        if call is None:
            return None
        close = self._close_after_wait if call.works_on_host and is_waited_for(args) else self._close
        return functools.partial(close, self._open_range(call.label))

    def _close(self, key: object, result: object = None) -> None:
        with self._lock:
            if key in self._open:
                try:
                    self._backend.close_range(self._open.pop(key))
                except Exception as error:
                    self._note(error)

    def _close_after_wait(self, token: object, result: Any) -> None:
        with self._lock, contextlib.suppress(Exception):  # The call has raised, or has no work to wait for.
            work_type = sys.modules["torch.distributed"].Work
            work = result[-1] if isinstance(result, tuple) else result
            if not isinstance(work, work_type):
                work = work_type.unbox(work)  # The caller gets this same object, since it is alive.
            if work is not None and token in self._open:
                self._watch_waits(work_type)
                self._open[work] = self._open.pop(token)
        self._close(token)

    def _watch_waits(self, work_type: Any) -> None:
        if self._real_wait:
            return
        real_wait = work_type.wait

        def wait(work: Any, *args: Any, **kwargs: Any) -> Any:
            waiting = self._open_range(WAIT_NAME) if work in self._open else None
            try:
                return real_wait(work, *args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                raise
            finally:
                self._close(waiting)
                self._close(work)

        self._real_wait = vars(work_type)["wait"]
        work_type.wait = hide_from_compiler(wait)

    def _open_range(self, name: str) -> object:
        """Returns the token that closes the range."""
        token = object()
        with self._lock:
            try:
                if self._in_step:
                    self._open[token] = self._backend.open_range(name)
            except Exception as error:
                self._note(error)
        return token

    def _note(self, error: Exception) -> None:
        """Keep it for the step's end. Its traceback would hold on to the call's tensors."""
        self._error = self._error or error.with_traceback(None)


def _can_communicate() -> bool:
    """Asked before each traced step, as a plain loop's first may begin before its process group is made."""
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())
