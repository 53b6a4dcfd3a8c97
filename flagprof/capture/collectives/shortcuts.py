"""Stand before the most used methods of torch's ProcessGroup, for a trainer that calls them only from Python.

That costs less than half of what a hook in the dispatcher does, and tensor parallelism makes hundreds of calls a step.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from flagprof.capture.collectives.hooks import Arguments, Closing
from flagprof.capture.patching import hide_frame, hide_from_compiler

METHODS = {
    "allreduce_": ("allreduce",),
    "_allgather_base_": ("_allgather_base", "all_gather_single"),
    "_reduce_scatter_base_": ("_reduce_scatter_base", "reduce_scatter_single"),
    "alltoall_base_": ("alltoall_base", "all_to_all_single"),
}
"""For each operator, the names under which releases offer it. They take its tensors in the same positions."""

MethodOpening = Callable[[Any, Arguments], "Closing | None"]
"""Gets the process group and the method's arguments."""


class Shortcuts:
    """Runs `opening(operator)` around each call of those methods, while it is on."""

    def __init__(self, opening: Callable[[str], MethodOpening]) -> None:
        self._owner = sys.modules["torch.distributed"].ProcessGroup
        self._openings = {method: opening(operator) for operator, methods in METHODS.items() for method in methods}
        self._replaced: dict[str, tuple[Any, Any]] = {}
        """For each method, torch's own and ours."""

    def turn_on(self) -> None:
        for name, opening in self._openings.items():
            if name in vars(self._owner) and name not in self._replaced:
                ours = _surrounded(getattr(self._owner, name), opening)
                self._replaced[name] = vars(self._owner)[name], ours
                setattr(self._owner, name, ours)

    def turn_off(self) -> None:
        """A method stays ours where someone else has wrapped it since."""
        for name, (real, ours) in list(self._replaced.items()):
            if vars(self._owner)[name] is ours:
                setattr(self._owner, name, real)
                del self._replaced[name]


def _surrounded(real: Callable[..., Any], opening: MethodOpening) -> Callable[..., Any]:
    def method(group: Any, /, *args: Any, **kwargs: Any) -> Any:
        closing = opening(group, args)
        work = None
        try:
            work = real(group, *args, **kwargs)
        except BaseException as error:
            hide_frame(error)
            raise
        finally:
            if closing:
                closing(work)
        return work

    return hide_from_compiler(method)
