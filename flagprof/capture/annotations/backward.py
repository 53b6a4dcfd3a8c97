"""Open a module's range again around each autograd node that its forward has made."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterable
from functools import partial
from typing import Any

from flagprof.capture.annotations.ranges import Ranges
from flagprof.capture.patching import hide_from_compiler

_TAKEN = "flagprof"
"""In the metadata of a node that has its range."""
_DEEPEST_OUTPUT = 4
_LONGEST_OUTPUT = 256


class Backward:
    """The hooks go on the nodes themselves, so the graph keeps its shape, and they end with it."""

    def __init__(self, ranges: Ranges) -> None:
        self._torch = sys.modules["torch"]
        self.next_number = self._torch._C._autograd._get_sequence_nr
        """Gives the number that this thread's next node will have."""

        def open_range(name: str, tokens: list[object], *_: object) -> None:
            tokens.append(ranges.open(name))

        def close_range(tokens: list[object], *_: object) -> None:
            if tokens:
                ranges.close(tokens.pop())

        self._open_range = hide_from_compiler(open_range)
        self._close_range = hide_from_compiler(close_range)

    def mark(self, name: str, first_number: int, output: Any, inputs_of_children: Iterable[Any]) -> list[Any]:
        """Take the nodes that a call has made and its children have not. Returns the older nodes that they lead to."""
        end_number = self.next_number()
        if end_number == first_number or _is_backward_compiled():
            return []
        with self._torch._C.DisableTorchFunction():
            pending = [*inputs_of_children, *self._nodes_of(output, _DEEPEST_OUTPUT)]
        older = []
        while pending:
            node = pending.pop()
            number = node._sequence_nr()
            if number < first_number:
                older.append(node)
            # A parameter's accumulator has the highest number there is. It outlives the step, so it gets no hook.
            elif number < end_number and _TAKEN not in node.metadata:
                self._take(node, name)
                pending += [earlier for earlier, _ in node.next_functions if earlier is not None]
        return older

    def _take(self, node: Any, name: str) -> None:
        tokens: list[object] = []
        node.metadata[_TAKEN] = True
        node.register_prehook(partial(self._open_range, name, tokens))
        node.register_hook(partial(self._close_range, tokens))

    def _nodes_of(self, output: Any, depth: int) -> list[Any]:
        if isinstance(output, self._torch.Tensor):
            try:
                node = output.grad_fn
            except RuntimeError:  # Some views have no answer once their base has been changed in place.
                return []
            return [] if node is None else [node]
        if isinstance(output, dict):
            output = list(output.values())
        elif dataclasses.is_dataclass(output):
            output = list(getattr(output, "__dict__", {}).values())
        if not depth or not isinstance(output, tuple | list):
            return []
        return [node for part in output[:_LONGEST_OUTPUT] for node in self._nodes_of(part, depth - 1)]


def _is_backward_compiled() -> bool:
    """Compiled autograd would trace the hooks."""
    is_configured = getattr(sys.modules.get("torch._dynamo.config"), "compiled_autograd", False)
    is_enabled = getattr(sys.modules.get("torch._dynamo.compiled_autograd"), "compiled_autograd_enabled", False)
    return bool(is_configured or is_enabled)
