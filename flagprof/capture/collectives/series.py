"""Note a trainer's most frequent collectives, and put one range after each series of them.

Between two launches the host's caches are cold, and a range of its own would cost each call several times as much.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from flagprof.capture import gpu
from flagprof.capture.collectives.calls import SIGNATURES, Describer
from flagprof.capture.collectives.hooks import Arguments
from flagprof.model.collectives import series_label

OPERATORS = ("allreduce_", "_allgather_base_", "_reduce_scatter_base_")
"""Their calls repeat, and each launches one kernel."""
_LONGEST = 64
"""A series is paired with its kernels whole or not at all, so a short one loses little."""


class Series:
    def __init__(self, describer: Describer, mark: Callable[[str], None]) -> None:
        """`mark` puts a range of that name into the trace."""
        self._describer = describer
        self._mark = mark
        self._labels: list[str] = []
        self._known: dict[tuple[object, ...], str | None] = {}

    def begin(self) -> None:
        """An empty series parts the step's launches from those before it."""
        self.forget()
        self._mark(series_label([]))

    def label_of(self, operator: str, group: Any, args: Arguments) -> str | None:
        """None for a call that cannot join a series."""
        try:
            tensor = args[SIGNATURES[operator].tensors]
            if type(tensor) is list:
                (tensor,) = tensor
            device = tensor.get_device()
            if device >= 0 and (not tensor.is_cuda or gpu.capturing_graph_on(device)):  # Only CUDA is quick to ask.
                return None
            key = operator, group, type(tensor), tensor.nbytes, device
            if key not in self._known:
                call = self._describer.describe(operator, group, args)
                self._known[key] = call.label if call and not call.works_on_host else None
            return self._known[key]
        except Exception:  # The usual way then has a try, and reports what it cannot describe.
            return None

    def add(self, label: str) -> None:
        """The call has returned, so its kernel has been launched."""
        self._labels.append(label)
        if len(self._labels) >= _LONGEST:
            self.flush()

    def flush(self) -> None:
        labels = self._labels
        self._labels = []
        if labels:
            self._mark(series_label(labels))

    def forget(self) -> None:
        """Let go of the process groups, and of any call that came after its step."""
        self._labels = []
        self._known.clear()
