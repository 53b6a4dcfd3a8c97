"""Name each module by its place in the outermost one that has been called."""

from __future__ import annotations

import weakref
from typing import Any

_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
"""What torch's wrappers call their module. They may stand anywhere in a model."""
_WRAPPED_MODEL = "module"
"""What the wrappers of a whole model call it, such as DDP and Megatron's Float16Module."""


class ModuleNames:
    """It keeps no module alive."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[weakref.ref[Any], str]] = {}
        self._first_model: str | None = None

    def of(self, module: Any, caller: str | None) -> str:
        """`caller` is the name of the module that is calling this one."""
        if not self._knows(module):
            self._learn(module, caller)
        _, name = self._known[id(module)]
        return name

    def _learn(self, root: Any, caller: str | None) -> None:
        """A root has its class's name, and that begins its children's too, except in the first model."""
        members = [(_unwrapped(path), member) for path, member in root.named_modules()]
        innermost = [member for path, member in members if not path][-1]
        title = type(innermost).__name__
        if caller:
            title = f"{caller}.{title}"
        elif self._first_model is None and len(members) > 1:
            self._first_model = title
        for path, member in members:
            if not path or title != self._first_model:
                path.insert(0, title)
            if not self._knows(member):
                self._known[id(member)] = weakref.ref(member), ".".join(path)

    def _knows(self, module: Any) -> bool:
        """A new module may have the id of one that has gone."""
        known = self._known.get(id(module))
        return known is not None and known[0]() is module


def _unwrapped(path: str) -> list[str]:
    parts = [part for part in path.split(".") if part and part not in _WRAPPED]
    while parts[:1] == [_WRAPPED_MODEL]:
        del parts[0]
    return parts
