"""Put a range around each call of a torch.nn.Module, and around its part of the backward pass.

torch's global module hooks would do the first, but adding one makes torch.compile compile again.
"""

from __future__ import annotations

import inspect
import sys
import threading
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from flagprof.capture.annotations.backward import Backward
from flagprof.capture.annotations.module_names import ModuleNames
from flagprof.capture.annotations.ranges import Ranges
from flagprof.capture.annotations.replacements import Replacement, Replacements, StandIn
from flagprof.capture.patching import hide_frame, hide_from_compiler, leave_uncompiled
from flagprof.model.annotations import MODULE_PREFIX

_METHOD = "_call_impl"
"""It runs a module's hooks and its forward. `Module.compile` goes around it."""


@dataclass
class _Call:
    name: str
    token: object
    first_number: int
    """That of the first autograd node that it can have made."""
    inputs_of_children: list[Any] = field(default_factory=list)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.calls: list[_Call] = []


class Modules:
    def __init__(self, ranges: Ranges) -> None:
        self._ranges = ranges
        self._names = ModuleNames()
        self._backward = Backward(ranges)
        self._thread = _Thread()
        self.replacements = Replacements(self._replacements)

    def _replacements(self) -> list[Replacement]:
        owner = sys.modules["torch"].nn.Module
        real = inspect.getattr_static(owner, _METHOD)
        if not isinstance(real, FunctionType):
            raise RuntimeError(f"something else has replaced torch.nn.Module.{_METHOD}")
        calling_code = owner._wrapped_call_impl.__code__
        enter = hide_from_compiler(self._enter)
        leave = hide_from_compiler(self._leave)

        def is_being_called(module: Any) -> bool:
            """Whoever else asks for the method may keep it, or compare it."""
            asking = sys._getframe(1).f_back
            return asking is not None and asking.f_code is calling_code

        def marked(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            call = enter(module)
            try:
                output = real(module, *args, **kwargs)
            except BaseException as error:
                leave(call, None, error)
                raise
            leave(call, output, None)
            return output

        return [Replacement(owner, _METHOD, StandIn(real, leave_uncompiled(marked), leave_uncompiled(is_being_called)))]

    def _enter(self, module: Any) -> _Call | None:
        calls = self._thread.calls
        try:
            name = self._names.of(module, calls[-1].name if calls else None)
        except Exception as error:
            self._ranges.note(error)
            return None
        calls.append(_Call(name, self._ranges.open(MODULE_PREFIX + name), self._backward.next_number()))
        return calls[-1]

    def _leave(self, call: _Call | None, output: Any, raised: BaseException | None) -> None:
        if raised is not None:
            hide_frame(raised)
        if call is None:
            return
        calls = self._thread.calls
        self._ranges.close(call.token)
        try:
            calls.pop()
            older = self._backward.mark(MODULE_PREFIX + call.name, call.first_number, output, call.inputs_of_children)
            if calls:
                calls[-1].inputs_of_children += older
        except Exception as error:
            self._ranges.note(error)
