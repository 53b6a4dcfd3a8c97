"""Stand between torch's dispatcher and a process group's backend.

Every collective passes there as a `c10d` operator, whoever calls it: Python, DDP's reducer in C++, or a compiled graph.
torch.compile sees neither the hooks nor their coming and going, so it compiles nothing again.
"""

from __future__ import annotations

import inspect
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from flagprof.capture.patching import hide_frame, hide_from_compiler

_KEY = "BackendSelect"
"""The dispatch key just above every device's, and below autograd, tensor subclasses and modes."""

Arguments = tuple[Any, ...]
Closing = Callable[[Any], None]
"""Gets what the operator has returned, or None if it has raised."""
Opening = Callable[[Arguments], "Closing | None"]
"""Runs before the operator. Neither it nor what it returns may raise."""


class Hooks:
    """Runs `opening(name, parameters)` around each of the named operators that this torch has, while it is on."""

    def __init__(self, names: Iterable[str], opening: Callable[[str, list[str]], Opening]) -> None:
        torch = sys.modules["torch"]
        if "with_keyset" not in inspect.signature(torch.library.Library.impl).parameters:
            raise RuntimeError("that needs torch 2.4 or newer")
        self._names = [name for name in names if hasattr(torch.ops.c10d, name)]
        self._library = torch.library.Library("c10d", "IMPL")
        self._cover: Any = None
        for name in self._names:
            operator = getattr(torch.ops.c10d, name).default
            parameters = [each.name for each in operator._schema.arguments]
            _register(self._library, name, _kernel(operator, opening(name, parameters)), with_keyset=True)

    def turn_on(self) -> None:
        if self._cover:
            self._cover._destroy()
            self._cover = None

    def turn_off(self) -> None:
        """Have the dispatcher skip the hooks. Removing them would free one that another thread may be about to run."""
        if not self._cover:
            torch = sys.modules["torch"]
            self._cover = torch.library.Library("c10d", "IMPL")
            for name in self._names:
                _register(self._cover, name, torch.library.fallthrough_kernel, with_keyset=False)


def _register(library: Any, name: str, kernel: Callable[..., Any], with_keyset: bool) -> None:
    """`Library.impl` would refuse to put one kernel over another, and the function beneath it only warns."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        library.m.impl(name, _KEY, kernel, with_keyset)


def _kernel(operator: Any, opening: Opening) -> Callable[..., Any]:
    bindings = sys.modules["torch"]._C
    lower_keys = bindings._dispatch_keyset_full_after(getattr(bindings.DispatchKey, _KEY))
    redispatch = operator._handle.redispatch_boxed

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        closing = opening(args)
        result = None
        try:
            result = redispatch(keys & lower_keys, *args, **kwargs)
        except BaseException as error:
            hide_frame(error)
            raise
        finally:
            if closing:
                closing(result)
        return result

    return hide_from_compiler(kernel)
