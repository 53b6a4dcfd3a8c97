"""Replace attributes of torch's for the length of a window, in a way that torch.compile cannot see.

What it has compiled is guarded by the functions that it reads from classes, and `StandIn` gives it the real ones there.
While it compiles, it looks more closely, so every replacement is taken away until it has finished.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

from flagprof.capture.patching import after_import, leave_uncompiled

_CALLBACKS = "torch._dynamo.callback"
_ABSENT = object()


class Replacement:
    def __init__(self, owner: Any, name: str, ours: object) -> None:
        self._owner = owner
        self._name = name
        self._ours = ours
        self._theirs = vars(owner).get(name, _ABSENT)

    def put(self) -> None:
        """Like `take_away`, it does nothing where someone else has replaced the attribute since."""
        if vars(self._owner).get(self._name, _ABSENT) is self._theirs:
            setattr(self._owner, self._name, self._ours)

    def take_away(self) -> None:
        if vars(self._owner).get(self._name) is not self._ours:
            return
        if self._theirs is _ABSENT:
            delattr(self._owner, self._name)
        else:
            setattr(self._owner, self._name, self._theirs)


class StandIn:
    """A method that is `ours` on an instance, and the real one on the class.

    torch hands the class's to `__torch_function__`, whose overriders compare it with the one that they know.
    """

    def __init__(self, real: Any, ours: Any, applies: Callable[[Any], bool]) -> None:
        """`applies` gets the instance. It must be hidden from the compiler."""
        self._real = real
        self._ours = ours
        self._applies = applies
        leave_uncompiled(StandIn.__get__)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self._real
        method = self._ours if self._applies(instance) else self._real
        return method.__get__(instance, owner)


class Replacements:
    def __init__(self, make: Callable[[], Sequence[Replacement]]) -> None:
        """`make` is called each time that they are turned on."""
        self._make = make
        self._current: Sequence[Replacement] = ()
        after_import(_CALLBACKS, lambda _: self._follow_compiler())

    def turn_on(self) -> None:
        if not self._current:
            self._current = self._make()
            self._put()
        self._follow_compiler()

    def turn_off(self) -> None:
        self._take_away()
        self._current = ()
        if handler := _compiler_callbacks():
            with contextlib.suppress(ValueError):
                handler.remove_start_callback(self._take_away)
                handler.remove_end_callback(self._put)

    def _follow_compiler(self) -> None:
        """Asked again and again, since `torch.compiler.reset` forgets every callback."""
        handler = _compiler_callbacks()
        if self._current and handler and self._take_away not in handler.start_callbacks:
            handler.register_start_callback(self._take_away)
            handler.register_end_callback(self._put)

    def _put(self, *_: object) -> None:
        for replacement in self._current:
            replacement.put()

    def _take_away(self, *_: object) -> None:
        for replacement in self._current:
            replacement.take_away()


def _compiler_callbacks() -> Any:
    return getattr(sys.modules.get(_CALLBACKS), "callback_handler", None)
