"""Stand before the most used methods of torch's ProcessGroup, for a trainer that calls them only from Python.

That costs less than half of what a hook in the dispatcher does, and tensor parallelism makes hundreds of calls a step.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from flagprof.capture.collectives.hooks import Arguments, Closing
from flagprof.capture.collectives.series import OPERATORS, Series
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
    """While it is on, each call of those methods joins the series, or has `opening(operator)` run around it."""

    def __init__(self, opening: Callable[[str], MethodOpening], series: Series) -> None:
        self._owner = sys.modules["torch.distributed"].ProcessGroup
        self._opening = opening
        self._series = series
        self._replaced: dict[str, tuple[Any, Any]] = {}
        """For each method, torch's own and ours."""

    def turn_on(self) -> None:
        for operator, names in METHODS.items():
            for name in names:
                if name in vars(self._owner) and name not in self._replaced:
                    ours = _surrounded(getattr(self._owner, name), operator, self._opening(operator), self._series)
                    self._replaced[name] = vars(self._owner)[name], ours
                    setattr(self._owner, name, ours)

    def turn_off(self) -> None:
        """A method stays ours where someone else has wrapped it since."""
        for name, (real, ours) in list(self._replaced.items()):
            if vars(self._owner)[name] is ours:
                setattr(self._owner, name, real)
                del self._replaced[name]


def _surrounded(real: Callable[..., Any], operator: str, opening: MethodOpening, series: Series) -> Callable[..., Any]:
    may_join_a_series = operator in OPERATORS

    def method(group: Any, /, *args: Any, **kwargs: Any) -> Any:
        label = series.label_of(operator, group, args) if may_join_a_series else None
        closing = None if label else opening(group, args)
        work = None
        try:
            work = real(group, *args, **kwargs)
        except BaseException as error:
            hide_frame(error)
            raise
        finally:
            if closing:
                closing(work)
        if label:
            series.add(label)
        return work

    return hide_from_compiler(method)
