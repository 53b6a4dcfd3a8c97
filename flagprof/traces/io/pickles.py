"""Read a pickle of plain values from an untrusted file."""

from __future__ import annotations

import io
import pickle
import pickletools
from dataclasses import dataclass
from typing import Any, NoReturn

MAX_NESTING = 32
MAX_VALUES = 20_000_000
"""With each value counted as often as it is referred to."""
_MAX_VALUES_IN_TUPLE = 10_000
"""A tuple may be a key, and is then hashed whole."""

_PUTS = ("PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE")
_GETS = ("GET", "BINGET", "LONG_BINGET")
_FILLS = ("APPEND", "APPENDS", "SETITEM", "SETITEMS", "ADDITEMS")


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only plain values are read")


@dataclass(slots=True)
class _Shape:
    depth: int = 0
    values: int = 1


def load_plain(data: bytes) -> Any:
    """Raises ValueError for anything but plain values within the limits. No class or function is ever looked up."""
    try:
        _check_shape(data)
        return _PlainUnpickler(io.BytesIO(data)).load()
    except (pickle.UnpicklingError, EOFError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError(str(error) or "it is no whole pickle") from None


def _check_shape(data: bytes) -> None:
    """Follow the unpickler's stack. Deep nesting would crash it, and a high index into its memo take all memory."""
    stack: list[_Shape] = []
    marks: list[int] = []
    memo: dict[Any, _Shape] = {}
    for opcode, argument, _ in pickletools.genops(data):
        if opcode.name == "MARK":
            marks.append(len(stack))
        elif opcode.name in _PUTS:
            index = len(memo) if argument is None else argument
            if index > len(data):
                raise ValueError("it is no whole pickle")
            memo[index] = stack[-1]
        elif opcode.name in _GETS:
            stack.append(memo[argument])
        elif opcode.name == "DUP":
            stack.append(stack[-1])
        elif opcode.stack_before:
            _combine(opcode, stack, marks)
        elif opcode.stack_after:
            stack.append(_Shape())


def _combine(opcode: pickletools.OpcodeInfo, stack: list[_Shape], marks: list[int]) -> None:
    """Take the opcode's operands off the stack, and put them into a new container or into the one beneath them."""
    fills = opcode.name in _FILLS
    if pickletools.markobject in opcode.stack_before:
        first = marks.pop()
    else:
        first = len(stack) - len(opcode.stack_before) + fills
    items = stack[first:]
    del stack[first:]
    if not opcode.stack_after:
        return
    if not fills:
        stack.append(_Shape())
    container = stack[-1]
    for item in items:
        container.depth = max(container.depth, item.depth + 1)
        container.values += item.values
    if container.depth > MAX_NESTING:
        raise ValueError(f"it is nested more than {MAX_NESTING} levels deep")
    if container.values > (_MAX_VALUES_IN_TUPLE if opcode.name.startswith("TUPLE") else MAX_VALUES):
        raise ValueError("it holds more values than any dump does")
